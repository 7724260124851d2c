"""Result records and what is made from them. Internal: the public API is `bench`."""
