"""The files that flood models read. `formats` describes each; the other modules write them."""
