//! Machine code: what an instruction reads and writes, and at which address. It knows no file format.
