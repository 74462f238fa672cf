//! Reads one HTTP response from a remote or a proxy.

use crate::base::inbox::Inbox;
use crate::base::text::Frame;
use crate::codec::body::{Body, Framing};
use crate::codec::http_head::{self, is_media_type};
use crate::codec::sse::{Event, EventReader};
use crate::limits;
use std::time::Duration;

pub struct Head {
    pub status: u16,
    pub is_event_stream: bool,
    pub session: Option<String>,
    pub location: Option<String>,
    /// How long the connection may wait for another request.
    pub reusable_for: Option<Duration>,
}

pub enum Part<'a> {
    Head,
    Event(Event),
    /// With the whole body, unless that was events.
    End(Frame<'a>),
}

#[derive(Default)]
pub struct Response {
    pub head: Option<Head>,
    body: Option<Body>,
    pub events: EventReader,
    pub is_oversized: bool,
}

impl Response {
    fn refuse_oversized(&mut self, inbox: &Inbox) -> String {
        self.is_oversized = true;
        format!("its message is larger than {} bytes (--maxMessage)", inbox.max_message())
    }

    /// Whether the end of the connection is the proper end of this response.
    pub fn ends_at_close(&self) -> bool {
        self.body.as_ref().is_some_and(Body::ends_at_close)
    }

    pub fn decode<'a>(
        &mut self,
        inbox: &mut Inbox,
        input: &mut &'a [u8],
        content: &mut &'a [u8],
    ) -> Result<Option<Part<'a>>, String> {
        let Some((head, body)) = self.head.as_ref().zip(self.body.as_mut()) else {
            return self.decode_head(inbox, input);
        };
        loop {
            // One run of content may hold several events, so the caller keeps what is left of it.
            match self.events.decode(inbox, content) {
                Ok(Some(event)) => return Ok(Some(Part::Event(event))),
                Ok(None) => {}
                Err(_) => return Err(self.refuse_oversized(inbox)),
            }
            if body.is_done() {
                let rest = inbox.take();
                return Ok(Some(Part::End(if head.is_event_stream {
                    Frame::Borrowed(&[])
                } else {
                    Frame::Owned(rest)
                })));
            }
            if input.is_empty() {
                return Ok(None);
            }
            let run = body.decode(input).map_err(|_| "its chunked body is malformed")?;
            if head.is_event_stream {
                *content = run;
            } else if body.announced().saturating_add((inbox.len() + run.len()) as u64) > inbox.max_message() as u64 {
                return Err(self.refuse_oversized(inbox));
            } else if body.is_done() {
                return Ok(Some(Part::End(inbox.finish(run))));
            } else {
                inbox.push(run);
            }
        }
    }

    fn decode_head<'a>(&mut self, inbox: &mut Inbox, input: &mut &[u8]) -> Result<Option<Part<'a>>, String> {
        while let Some(bytes) = http_head::decode(inbox, input).map_err(|_| "its response head is too large")? {
            let mut headers = [httparse::EMPTY_HEADER; limits::HEADERS];
            let mut parsed = httparse::Response::new(&mut headers);
            parsed.parse(&bytes).map_err(|error| format!("its response is not HTTP/1.1: {error}"))?;
            let (status, is_http_1_1, headers) =
                (parsed.code.unwrap_or_default(), parsed.version == Some(1), &*parsed.headers);
            if (100..200).contains(&status) {
                continue;
            }
            let stated = http_head::framing(headers, is_http_1_1)?;
            let framing =
                if matches!(status, 204 | 304) { Framing::Length(0) } else { stated.unwrap_or(Framing::UntilClose) };
            // Leaving a second early avoids sending a call just as the server closes.
            let advertised = http_head::list(headers, "keep-alive")
                .find_map(|it| str::from_utf8(it.strip_prefix(b"timeout=")?).ok()?.parse::<u64>().ok());
            let idle = advertised.map_or(limits::IDLE_UPSTREAM, |seconds| {
                Duration::from_secs(seconds.saturating_sub(1)).min(limits::IDLE_UPSTREAM)
            });
            let kept = |name: &str| {
                http_head::text(headers, name).filter(|value| value.len() <= 4 * limits::KIB).map(str::to_owned)
            };
            let is_event_stream =
                http_head::values(headers, "content-type").any(|value| is_media_type(value, "text/event-stream"));
            self.head = Some(Head {
                status,
                is_event_stream: is_event_stream && (200..300).contains(&status),
                session: kept("mcp-session-id"),
                location: kept("location"),
                reusable_for: (http_head::keeps_alive(headers, is_http_1_1) && framing != Framing::UntilClose)
                    .then_some(idle),
            });
            self.body = Some(Body::new(framing));
            return Ok(Some(Part::Head));
        }
        Ok(None)
    }
}
