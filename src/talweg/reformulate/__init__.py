"""From expressions to the normal form, and from there to each solver's numeric form."""
