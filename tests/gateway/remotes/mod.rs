//! Remote servers, reached from stdio or republished.
