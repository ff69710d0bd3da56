"""Images and video frames."""
