"""An organism's outline, size and volume in pixels, as WHOI's version 4 features give them."""
