"""What one arm costs beside another, and how far that is proven."""
