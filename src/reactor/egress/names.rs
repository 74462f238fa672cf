//! Answers a child's DNS queries, which come over TCP. No query leaves the gateway: an open name gets a stand-in address,
//! and is looked up only when the child connects to that.

use super::permit::{NOT_ALLOWED, Permit};
use crate::base::budget::Budget;
use crate::config::remote::is_localhost;
use crate::config::sandbox::hosts::plain_host;
use std::net::Ipv4Addr;

const HEADER_BYTES: usize = 12;
const LONGEST_LABEL: u8 = 63;
/// The type and class of a query for an IPv4 address.
const FOR_ADDRESS: [u8; 4] = [0, 1, 0, 1];
const NO_ERROR: u8 = 0;
const FAILURE: u8 = 2;
const NO_SUCH_NAME: u8 = 3;

/// The first whole query of `input`, without the two bytes of its length.
pub fn first_query(input: &[u8]) -> Option<&[u8]> {
    let (length, rest) = input.split_first_chunk()?;
    rest.get(..u16::from_be_bytes(*length).into())
}

/// The name that is asked for, and the whole question.
fn question_in(query: &[u8]) -> Option<(String, &[u8])> {
    let question = query.get(HEADER_BYTES..)?;
    let mut labels = Vec::new();
    let mut at = 0;
    while let length @ 1.. = *question.get(at).filter(|&&length| length <= LONGEST_LABEL)? {
        let end = at + 1 + usize::from(length);
        labels.push(String::from_utf8_lossy(question.get(at + 1..end)?));
        at = end;
    }
    Some((labels.join("."), question.get(..at + 1 + FOR_ADDRESS.len())?))
}

/// With its length before it. `None` if that was no query.
pub fn answer(query: &[u8], permit: &Permit, budget: &Budget) -> Option<Vec<u8>> {
    let (asked, question) = question_in(query)?;
    let wants_address = question.ends_with(&FOR_ADDRESS);
    let (code, address) = match plain_host(&asked).filter(|name| is_localhost(name) || permit.is_open(name)) {
        Some(_) if !wants_address => (NO_ERROR, None),
        Some(name) if is_localhost(&name) => (NO_ERROR, Some(Ipv4Addr::LOCALHOST)),
        Some(name) => permit.stand_in_for(&name, budget).map_or((FAILURE, None), |it| (NO_ERROR, Some(it))),
        None => {
            // A query for its IPv6 address comes beside this one.
            if wants_address {
                permit.log_refusal(&asked, NOT_ALLOWED);
            }
            (NO_SUCH_NAME, None)
        }
    };
    // An answer with recursion, to one question.
    let mut answer =
        [&query[..2], &[0x81, 0x80 | code, 0, 1, 0, address.is_some().into(), 0, 0, 0, 0], question].concat();
    if let Some(address) = address {
        // The question's name, and four bytes that last for a minute.
        let parts: [&[u8]; 4] = [&[0xc0, HEADER_BYTES as u8], &FOR_ADDRESS, &[0, 0, 0, 60, 0, 4], &address.octets()];
        answer.extend(parts.concat());
    }
    Some([&u16::try_from(answer.len()).ok()?.to_be_bytes(), &answer[..]].concat())
}

#[cfg(test)]
mod tests {
    use super::super::permit::tests::permit_for;
    use super::*;

    const QUERY: &[u8] = b"id\x01\0\0\x01\0\0\0\0\0\0\x01A\x04test\0\0\x01\0\x01";

    #[test]
    fn only_an_open_name_gets_an_address() {
        let budget = Budget::new(64 << 20, 1 << 20);
        let permit = permit_for("a.test");
        let given = answer(QUERY, &permit, &budget).unwrap();
        let address = Ipv4Addr::from(*first_query(&given).unwrap().last_chunk::<4>().unwrap());
        assert_eq!(permit.name_of(address.into()).as_deref(), Some("a.test"));
        assert_eq!(answer(QUERY, &permit_for("b.test"), &budget).unwrap()[2..10], *b"id\x81\x83\0\x01\0\0");
    }

    #[test]
    fn a_query_that_is_cut_short_gets_no_answer() {
        assert!((0..QUERY.len()).all(|length| question_in(&QUERY[..length]).is_none()));
        assert_eq!([first_query(b"\0\x02a"), first_query(b"\0\x01ab")], [None, Some(&b"a"[..])]);
    }
}
