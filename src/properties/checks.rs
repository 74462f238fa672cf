//! What must hold of each parser for any bytes at all. The seeded tests and the fuzz targets share these.

use crate::base::budget::{Budget, Pool};
use crate::base::inbox::Inbox;
use crate::base::outbox::{self, Outbox};
use crate::base::text::{Frame, Shared, Text};
use crate::codec::body::{Body, Framing};
use crate::codec::inflate::{Coding, Inflater};
use crate::codec::lines::{Line, Lines};
use crate::codec::sse::EventReader;
use crate::codec::websocket::{Decoder, Packet};
use crate::codec::{http_head, websocket};
use crate::fetch::response::{Response, ResponsePart};
use crate::json;
use crate::json::Pass;
use crate::limits::{JSON_DEPTH, MIN_MEMORY};
use crate::mcp::incoming::Incoming;
use crate::mcp::names::{EventId, SessionName};
use crate::mcp::{for_legacy_client, for_modern_client, header_rules, headers};
use crate::rpc::envelope::Clue;
use crate::rpc::splice::Splice;
use serde::de::IgnoredAny;
use serde_json::Value;
use std::hash::{DefaultHasher, Hash, Hasher};

/// Small, so that short inputs reach the limit.
const MAX_MESSAGE: usize = 300;

/// What a decoder made of some input. An error ends the stream.
pub type ParserStep = Result<Option<Vec<u8>>, ()>;

fn random_for(bytes: &[u8]) -> fastrand::Rng {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    fastrand::Rng::with_seed(hasher.finish())
}

/// Feeds `bytes` whole, byte by byte and in random pieces, and demands the same frames each time.
fn any_split<D>(
    bytes: &[u8],
    new: impl Fn() -> D,
    decode: impl Fn(&mut D, &mut Inbox, &mut &[u8]) -> ParserStep,
) -> Vec<ParserStep> {
    let budget = Budget::new(MIN_MEMORY, MAX_MESSAGE);
    let mut random = random_for(bytes);
    let [whole, bytewise, pieces] = [usize::MAX, 1, 40].map(|longest| {
        let mut decoder = new();
        let mut inbox = Inbox::new(&budget, Pool::Request);
        let mut steps = Vec::new();
        let mut rest = bytes;
        while !rest.is_empty() && steps.last() != Some(&Err(())) {
            let length = if longest == usize::MAX { longest } else { random.usize(1..=longest) };
            let mut piece = rest.split_off(..length.min(rest.len())).unwrap();
            while !piece.is_empty() && steps.last() != Some(&Err(())) {
                steps.extend(Some(decode(&mut decoder, &mut inbox, &mut piece)).filter(|step| *step != Ok(None)));
            }
        }
        steps
    });
    assert_eq!((&whole, &whole), (&bytewise, &pieces));
    assert_eq!(budget.total_used(), 0);
    whole
}

pub fn lines(bytes: &[u8]) -> Vec<ParserStep> {
    any_split(bytes, Lines::default, |lines, inbox, input| {
        Ok(lines.decode(inbox, input).map(|line| match line {
            Line::Whole(line) => line.to_vec(),
            Line::Overflow(start) => format!("overflow {:?}", Clue::from_start(&start)).into(),
            Line::Skipped(end) => format!("skipped {:?}", Clue::from_end(&end)).into(),
        }))
    })
}

pub fn heads(bytes: &[u8]) -> Vec<ParserStep> {
    any_split(
        bytes,
        || (),
        |(), inbox, input| http_head::decode(inbox, input).map(|head| head.map(|it| it.to_vec())).map_err(drop),
    )
}

pub fn chunks(bytes: &[u8]) -> Vec<ParserStep> {
    any_split(
        bytes,
        || (Body::new(Framing::Chunked), Vec::new()),
        |(body, content), _, input| {
            content.extend(body.decode(input).map_err(drop)?);
            Ok(body.is_done().then(|| {
                *body = Body::new(Framing::Chunked);
                std::mem::take(content)
            }))
        },
    )
}

pub fn events(bytes: &[u8]) -> Vec<ParserStep> {
    any_split(bytes, EventReader::default, |reader, inbox, input| {
        let event = reader.decode(inbox, input).map_err(drop)?;
        Ok(event
            .map(|it| [format!("{} {:?} {:?} ", it.name, reader.last_id, reader.retry).as_bytes(), &it.data].concat()))
    })
}

pub fn websocket(bytes: &[u8]) -> Vec<ParserStep> {
    any_split(bytes, Decoder::default, |decoder, inbox, input| {
        Ok(decoder.decode(inbox, input).map_err(drop)?.map(|packet| match packet {
            Packet::Data { payload, .. } => payload.to_vec(),
            Packet::Control { opcode, payload } => {
                format!("{opcode} {payload:?} {:?}", websocket::echo_close(&payload)).into()
            }
        }))
    })
}

/// The one frame is everything that the response held, once it has ended.
pub fn response(bytes: &[u8]) -> Vec<ParserStep> {
    any_split(bytes, <(Response, Vec<u8>)>::default, |(response, seen), inbox, input| {
        let mut content = &[][..];
        while let Some(part) = response.decode(inbox, input, &mut content).map_err(drop)? {
            match part {
                ResponsePart::Head => seen.extend(format!("{} ", response.head.as_ref().unwrap().status).bytes()),
                ResponsePart::Event(event) => seen.extend(&*event.data),
                ResponsePart::End(body) => {
                    *response = Response::default();
                    return Ok(Some([&std::mem::take(seen), &*body].concat()));
                }
            }
        }
        Ok(None)
    })
}

/// The one frame is all that was inflated, if the input ends where a body may.
pub fn gzip(bytes: &[u8]) -> Vec<ParserStep> {
    let budget = Budget::new(MIN_MEMORY, MAX_MESSAGE);
    let [whole, pieces] = [usize::MAX, 3].map(|length| {
        let mut inflater = Inflater::new(Coding::Gzip, &budget).unwrap();
        let mut output = Vec::new();
        for piece in bytes.chunks(length) {
            assert!(inflater.push(piece));
            while inflater.can_advance() {
                inflater.step(100).map_err(drop)?;
                assert!(inflater.output().len() <= 100);
                output.extend(inflater.output());
            }
        }
        Ok(inflater.is_complete().then_some(output))
    });
    assert_eq!((&whole, budget.total_used()), (&pieces, 0));
    vec![whole]
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error} in {text}"))
}

/// Walking and splicing must agree with serde_json, and every translation must give JSON.
pub fn message(bytes: &[u8]) {
    let budget = Budget::new(MIN_MEMORY, MIN_MEMORY / 3);
    let lossy = String::from_utf8_lossy(bytes);
    // These see text that has not been validated.
    let _ = (
        Clue::from_start(bytes),
        Clue::from_end(bytes),
        json::members(&lossy).count(),
        SessionName::parse(&lossy),
        EventId::parse(&lossy),
    );
    assert_eq!(headers::decode(&headers::encode(&lossy)).as_deref(), Some(&*lossy));

    let text = Frame::Borrowed(bytes).validate(&budget, Pool::Reply);
    let trimmed = str::from_utf8(bytes).map(|text| text.trim_start_matches('\u{feff}').trim_ascii());
    let is_valid = trimmed.is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
    match &text {
        Ok(_) => assert!(is_valid),
        Err(invalid) => assert!(!invalid.reason.is_empty() && (!is_valid || bytes.len() > JSON_DEPTH)),
    }
    if let Ok(trimmed) = trimmed {
        let mut in_parts = Pass::default();
        let mut random = random_for(bytes);
        let mut cut = 0;
        while cut < trimmed.len() {
            in_parts.advance(&trimmed.as_bytes()[..cut]);
            cut += random.usize(1..=2 + trimmed.len() / 16);
        }
        assert_eq!(in_parts.finish(trimmed).is_ok(), text.is_ok());
        assert!(text.is_err() || in_parts.has_line_break == trimmed.contains(['\r', '\n']));
    }
    let (Ok(text), Ok(value)) = (text, serde_json::from_slice::<Value>(bytes)) else { return };
    assert!(!text.contains(['\r', '\n']) && parse(&text) == value);
    if let Value::Array(elements) = &value {
        assert_eq!(json::elements(&text).map(parse).collect::<Vec<_>>(), *elements);
    }
    for source in [Text::Borrowed(&text), Text::Shared(Shared::copy(&text, &budget, Pool::Reply))] {
        if value.is_object() {
            splice_like_serde(&source, value.clone(), &budget);
            translate(&source, &budget);
        }
    }
}

fn splice_like_serde(source: &Text, mut expected: Value, budget: &Budget) {
    let mut random = random_for(source.as_bytes());
    let mut splice = Splice::default();
    let mut removed = vec!["added".to_owned()];
    for (key, value) in expected.as_object_mut().unwrap() {
        let found = json::get(source, key).unwrap();
        assert_eq!(parse(found), *value);
        match random.u8(..3) {
            0 => removed.push(key.clone()),
            1 => {
                splice.replace_with_number(found, 7);
                *value = 7.into();
            }
            _ => {}
        }
    }
    let mut tail = splice.remove(source, &removed.iter().map(String::as_str).collect::<Vec<_>>());
    splice.append(&mut tail, format_args!(r#""added":true"#));
    expected.as_object_mut().unwrap().retain(|key, _| !removed.contains(key));
    expected["added"] = true.into();

    let message = splice.finish(source, source, budget, Pool::Reply).unwrap();
    let mut outbox = Outbox::new(budget, Pool::Reply);
    let mut written = Vec::<u8>::new();
    outbox.push_escaped(&message);
    while !outbox.is_empty() {
        let write = |slices: &[std::io::IoSlice]| {
            let bytes: Vec<u8> =
                slices.iter().flat_map(|slice| slice.iter().copied()).take(random.usize(1..200)).collect();
            written.extend(&bytes);
            Ok::<usize, ()>(bytes.len())
        };
        outbox.write_with(write).unwrap();
    }
    let written = String::from_utf8(written).unwrap();
    assert!(written.len() == outbox::escaped_len(&message) && !written.contains(['\u{2028}', '\u{2029}']));
    assert_eq!(parse(&written), expected);
}

fn translate(source: &Text, budget: &Budget) {
    header_rules::rules_of(source).ok();
    let Ok(request) = Incoming::scan(source) else { return };
    let greeting = crate::mcp::handshake::Greeting {
        era: crate::mcp::version::Era::Legacy,
        result: Shared::copy(source, budget, Pool::Record),
    };
    let edits: [&dyn Fn(&mut Splice); 6] = [
        &|splice| for_legacy_client::edit_request(splice, &request, r#""a":1"#, None, None),
        &|splice| for_legacy_client::edit_reply(splice, &request.envelope, request.method),
        &|splice| for_legacy_client::untag(splice, &request.envelope),
        &|splice| for_modern_client::edit_request(splice, &request),
        &|splice| for_modern_client::edit_reply(splice, &request.envelope, request.method, &greeting),
        &|splice| for_modern_client::tag(splice, &request.envelope, "1"),
    ];
    for edit in edits {
        let mut splice = Splice::default();
        edit(&mut splice);
        [request.envelope.id, request.progress_token]
            .into_iter()
            .flatten()
            .for_each(|old| splice.replace_with_number(old, 1));
        assert!(parse(&splice.finish(source, source, budget, Pool::Request).unwrap().to_string()).is_object());
    }
}
