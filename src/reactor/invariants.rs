//! Checks for the simulation.
