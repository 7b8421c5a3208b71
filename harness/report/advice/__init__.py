"""What a reader should do about a result, how sure that is, and which command comes next."""
