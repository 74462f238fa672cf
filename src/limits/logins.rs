//! Bounds on logging in to a remote.
#![cfg_attr(not(feature = "oauth"), allow(dead_code))]

use super::KIB;
use std::time::Duration;

/// How often one message waits for a new token and is sent again.
pub const RENEWALS: u8 = 3;
pub const TOKEN_BYTES: usize = 16 * KIB;
/// A URL, a client's id or secret, or a list of scopes.
pub const LOGIN_FIELD_BYTES: usize = 4 * KIB;
pub const STORED_LOGIN_BYTES: usize = 256 * KIB;
/// Charged while a login or a refresh is under way, for what it has learnt and for the browser's requests.
pub const LOGIN_BYTES: usize = 192 * KIB;
pub const CALLBACK_CONNECTIONS: usize = 6;
/// The head of a browser's request, or a pasted line.
pub const CALLBACK_BYTES: usize = 16 * KIB;

/// A token is renewed this long before it expires, or after half of its life if that is later.
pub const RENEWAL_MARGIN: Duration = Duration::from_secs(60);
/// The least time between two renewals that no refusal has asked for.
pub const RENEWAL_PAUSE: Duration = Duration::from_secs(1);
/// For this long, a failed login is the answer to those who would start another.
pub const LOGIN_PAUSE: Duration = Duration::from_secs(3);
/// The time that a person has to log in.
pub const LOGIN_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// Generous, since a refresh token may be spent although its answer is not waited for.
pub const TOKEN_TIMEOUT: Duration = Duration::from_secs(30);
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(75);
pub const LOCK_RETRY: Duration = Duration::from_millis(50);
/// How often the store is read while another process waits for the user.
pub const PROMPT_RETRY: Duration = Duration::from_millis(250);
