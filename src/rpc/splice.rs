//! Edits a message in place of rewriting it, so that everything else passes byte for byte.
//! Edits name slices of the source, may come in any order, and take effect in `finish`.

use super::json::{self, Member};
use crate::base::budget::{Budget, Pool};
use crate::base::message::Message;
use crate::base::text::Text;
use crate::limits::{READ_BYTES, SPLICE_EDITS};
use std::fmt::{self, Write};
use std::ops::Range;

enum Insertion {
    Inline(Range<usize>),
    Message(usize),
}

struct Edit {
    /// Addresses in the source.
    removed: Range<usize>,
    inserted: Insertion,
}

/// Kept between messages, so that its space is allocated once.
#[derive(Default)]
pub struct Splice {
    edits: Vec<Edit>,
    inline: String,
    messages: Vec<Message>,
}

/// The place before an object's closing brace.
pub struct Tail {
    address: usize,
    needs_comma: bool,
}

fn span(slice: &str) -> Range<usize> {
    slice.as_ptr().addr()..slice.as_ptr().addr() + slice.len()
}

impl Splice {
    fn edit(&mut self, removed: Range<usize>, write: impl FnOnce(&mut String)) {
        let start = self.inline.len();
        write(&mut self.inline);
        self.edits.push(Edit { removed, inserted: Insertion::Inline(start..self.inline.len()) });
    }

    pub fn replace(&mut self, old: &str, new: &str) {
        self.edit(span(old), |inline| inline.push_str(new));
    }

    pub fn replace_with_number(&mut self, old: &str, number: u64) {
        self.replace(old, itoa::Buffer::new().format(number));
    }

    /// Removes the members that `keep` turns down. An object takes one such call.
    pub fn retain<'a>(&mut self, object: &'a str, mut keep: impl FnMut(Member<'a>) -> bool) -> Tail {
        let entries =
            json::members(object).map(|member| (span(member.key).start..span(member.value).end, keep(member)));
        Tail { address: span(object).end - 1, needs_comma: self.remove_entries(entries) }
    }

    pub fn remove(&mut self, object: &str, names: &[&str]) -> Tail {
        self.retain(object, |member| member.position_in(names).is_none())
    }

    pub fn retain_elements(&mut self, array: &str, keep: impl IntoIterator<Item = bool>) {
        self.remove_entries(json::elements(array).map(span).zip(keep));
    }

    /// Each removal takes one comma with it. Returns whether an entry is left.
    fn remove_entries(&mut self, entries: impl Iterator<Item = (Range<usize>, bool)>) -> bool {
        let (mut any_kept, mut leading, mut previous_end) = (false, None, 0);
        for (entry, keep) in entries {
            if keep || self.edits.len() >= SPLICE_EDITS {
                if let Some(start) = leading.take() {
                    self.edit(start..entry.start, |_| {});
                }
                any_kept = true;
            } else if any_kept {
                self.edit(previous_end..entry.end, |_| {});
            } else {
                leading.get_or_insert(entry.start);
            }
            previous_end = entry.end;
        }
        if let Some(start) = leading {
            self.edit(start..previous_end, |_| {});
        }
        any_kept
    }

    /// Adds members, given as JSON text.
    pub fn append(&mut self, tail: &mut Tail, members: fmt::Arguments) {
        let comma = if std::mem::replace(&mut tail.needs_comma, true) { "," } else { "" };
        self.edit(tail.address..tail.address, |inline| {
            inline.push_str(comma);
            inline.write_fmt(members).ok();
        });
    }

    /// Adds members that may be large.
    pub fn append_message(&mut self, tail: &mut Tail, members: Message) {
        self.append(tail, format_args!(""));
        self.edits
            .push(Edit { removed: tail.address..tail.address, inserted: Insertion::Message(self.messages.len()) });
        self.messages.push(members);
    }

    /// Applies the edits to `part`, a slice of `source`, and appends the outcome to `message`.
    pub fn finish_into(&mut self, message: &mut Message, source: &Text, part: &str) {
        self.edits.sort_by_key(|edit| edit.removed.start);
        let (base, mut done) = (span(part).start, 0);
        for edit in &self.edits {
            // An edit inside something that was removed has nothing left to change.
            let Some(before) = edit.removed.start.checked_sub(base).and_then(|start| part.get(done..start)) else {
                continue;
            };
            message.push_slice(source, before);
            match &edit.inserted {
                Insertion::Inline(range) => message.push(&self.inline[range.clone()]),
                Insertion::Message(index) => message.append(&self.messages[*index]),
            }
            done = edit.removed.end - base;
        }
        message.push_slice(source, &part[done..]);
        self.discard();
    }

    pub fn finish(&mut self, source: &Text, part: &str, budget: &Budget, pool: Pool) -> Message {
        let mut message = Message::new(budget, pool);
        if let Text::Borrowed(_) = source {
            message.reserve(part.len() + self.inline.len());
        }
        self.finish_into(&mut message, source, part);
        message
    }

    pub fn discard(&mut self) {
        if self.edits.len() > 64 || self.inline.len() > READ_BYTES / 16 {
            *self = Self::default();
        }
        self.edits.clear();
        self.inline.clear();
        self.messages.clear();
    }
}
