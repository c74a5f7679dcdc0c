"""IFCB bins, image folders, zips and label files: bytes in, images and facts out."""
