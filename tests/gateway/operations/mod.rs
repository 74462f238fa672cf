//! Servers files, access control, and what an operator sees.
