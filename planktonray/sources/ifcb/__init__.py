"""Raw IFCB bins: the three files, stitching and the volume analysed."""
