"""Makes the checkouts of a large repository from the files that earlier ones left untouched."""
