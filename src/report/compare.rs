//! What `compare` has to say.
