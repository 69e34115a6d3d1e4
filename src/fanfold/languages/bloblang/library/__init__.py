"""Every function and method, by topic. The catalogs in `parameters` import a module when it is needed."""
