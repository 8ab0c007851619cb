//! What `top` has to say.
