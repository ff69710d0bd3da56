"""Finding and reading the media that rows name, loose or in archives."""
