//! From a place in a binary to its function, source line, variable and field.
