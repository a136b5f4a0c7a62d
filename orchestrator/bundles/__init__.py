"""One file from which a reviewer can make a study's tables again."""
