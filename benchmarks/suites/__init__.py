"""One module an area, each with a `main()` that prints its figures."""
