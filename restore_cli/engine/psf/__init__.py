"""Point spread functions (PSFs) as data."""
