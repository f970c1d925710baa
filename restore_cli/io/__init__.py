"""Files: images by format, reports and plots."""
