//! Where the outer members of a message lie, which spares its readers another walk.

use std::ops::Range;

/// A message has three or four members, and so have its parameters. An object with more has to be walked again.
const NOTED_MEMBERS: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place {
    pub(super) key: [u32; 2],
    pub(super) value: [u32; 2],
}

impl Place {
    /// Without its quotes.
    #[inline(always)]
    pub fn key(&self) -> Range<usize> {
        self.key[0] as usize..self.key[1] as usize
    }

    #[inline(always)]
    pub fn value(&self) -> Range<usize> {
        self.value[0] as usize..self.value[1] as usize
    }
}

/// The members of all objects at one depth.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Level {
    places: [Place; NOTED_MEMBERS],
    pub count: usize,
}

impl Level {
    const UNKNOWN: Self = Self { places: [Place { key: [0; 2], value: [0; 2] }; NOTED_MEMBERS], count: usize::MAX };

    /// The place of the member that is being read. Past the last it wraps, since none of them is used then.
    #[inline(always)]
    pub fn current(&mut self) -> &mut Place {
        &mut self.places[self.count % NOTED_MEMBERS]
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outline {
    pub(super) levels: [Level; 2],
    pub has_line_break: bool,
}

impl Outline {
    /// For text that has to be walked.
    pub const UNKNOWN: Self = Self { levels: [Level::UNKNOWN; 2], has_line_break: false };

    /// The members of the outermost value, unless they were too many to note.
    #[inline(always)]
    pub fn outer(&self) -> Option<&[Place]> {
        self.levels[0].places.get(..self.levels[0].count)
    }

    /// The members of `object`, which is a member's value in the outlined `text`, if no other such value has any.
    #[inline(always)]
    pub fn inner(&self, text: &str, object: &str) -> Option<&[Place]> {
        let start = object.as_ptr().addr().checked_sub(text.as_ptr().addr())?;
        let places = self.levels[1].places.get(..self.levels[1].count)?;
        (start < places.first()?.key().start && places.last()?.value().end < start + object.len()).then_some(places)
    }
}
