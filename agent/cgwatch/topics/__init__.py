"""One package for each resource or subject, with its meter, diagnosis, checks, settings and series."""
