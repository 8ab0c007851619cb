//! What `serve` has to say.
