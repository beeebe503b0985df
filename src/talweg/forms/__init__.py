"""Problems as frozen numbers, and the certificates that judge a point on them."""
