"""The numerical engine. Arrays are `(planes, channels, *spatial)`, and no file is opened here."""
