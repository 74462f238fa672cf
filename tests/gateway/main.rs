//! Black-box tests of the real binary, one module a behaviour.

mod support;

mod leaks;
