//! From the records of a recording to memory accesses, and the address spaces that they happened in.

mod spe;
