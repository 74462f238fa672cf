//! Deadlines in a binary heap that knows where each one is, so that moving or removing one allocates nothing.

use super::Time;
use slab::Slab;

/// A record's place among the timers. The record gives it up with `Timers::clear`.
#[derive(Default)]
pub struct Timer(Option<u32>);

struct Slot<O> {
    owner: O,
    position: Option<usize>,
}

pub struct Timers<O> {
    slots: Slab<Slot<O>>,
    heap: Vec<(u64, usize)>,
}

/// One number is quicker to compare than a `Time`. It runs out after 584 years.
#[inline(always)]
fn nanoseconds(time: Time) -> u64 {
    time.as_secs().min(u64::MAX / 1_000_000_000 - 1) * 1_000_000_000 + u64::from(time.subsec_nanos())
}

impl<O> Default for Timers<O> {
    fn default() -> Self {
        Self { slots: Slab::new(), heap: Vec::new() }
    }
}

impl<O: Copy> Timers<O> {
    /// Sets the record's one deadline, or none.
    #[inline]
    pub fn set(&mut self, timer: &mut Timer, owner: O, due: impl Into<Option<Time>>) {
        match due.into() {
            Some(due) => self.schedule(timer, owner, nanoseconds(due)),
            None => self.clear(timer),
        }
    }

    fn schedule(&mut self, timer: &mut Timer, owner: O, due: u64) {
        let key = *timer.0.get_or_insert_with(|| self.slots.insert(Slot { owner, position: None }) as u32) as usize;
        let position = self.slots[key].position.unwrap_or_else(|| {
            self.heap.push((due, key));
            self.heap.len() - 1
        });
        self.settle(position, (due, key));
    }

    /// Brings the deadline forward to `due`, if that is sooner. A record whose deadlines only move later
    /// leaves its timer alone, and sets it again when it fires early.
    #[inline]
    pub fn advance(&mut self, timer: &mut Timer, owner: O, due: Time) {
        let (due, position) = (nanoseconds(due), timer.0.and_then(|key| self.slots[key as usize].position));
        if position.is_none_or(|position| due < self.heap[position].0) {
            self.schedule(timer, owner, due);
        }
    }

    pub fn clear(&mut self, timer: &mut Timer) {
        let Some(key) = timer.0.take() else { return };
        if let Some(position) = self.slots.remove(key as usize).position {
            self.remove_at(position);
        }
        if self.slots.len() <= 2 && self.slots.capacity() > 1024 {
            self.slots.shrink_to_fit();
            self.heap.shrink_to_fit();
        }
    }

    pub fn next_due(&self) -> Option<Time> {
        self.heap.first().map(|&(due, _)| Time::from_nanos(due))
    }

    pub fn pop_due(&mut self, now: Time) -> Option<O> {
        let &(_, key) = self.heap.first().filter(|(due, _)| *due <= nanoseconds(now))?;
        self.slots[key].position = None;
        self.remove_at(0);
        Some(self.slots[key].owner)
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    fn remove_at(&mut self, position: usize) {
        if let Some(last) = self.heap.pop().filter(|_| position < self.heap.len()) {
            self.settle(position, last);
        }
    }

    /// Puts `entry` where it belongs, starting from the vacant `position`.
    fn settle(&mut self, mut position: usize, entry: (u64, usize)) {
        let (heap, slots) = (&mut self.heap[..], &mut self.slots);
        loop {
            let (parent, left) = (position.wrapping_sub(1) / 2, 2 * position + 1);
            let child = left + usize::from(left + 1 < heap.len() && heap[left + 1].0 < heap[left].0);
            let (next, placed) = match (heap.get(parent), heap.get(child)) {
                (Some(&above), _) if entry.0 < above.0 => (parent, above),
                (_, Some(&below)) if below.0 < entry.0 => (child, below),
                _ => (position, entry),
            };
            heap[position] = placed;
            slots[placed.1].position = Some(position);
            if std::mem::replace(&mut position, next) == next {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fires_like_a_sorted_list_under_random_changes() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut timers = Timers::default();
        let mut records: Vec<(Timer, Option<Time>)> = (0..50).map(|_| Default::default()).collect();
        for _ in 0..20_000 {
            let (owner, due) = (random.usize(..50), Time::from_millis(random.u64(..1000)));
            if random.bool() {
                records[owner].1 = Some(due).filter(|_| random.u8(..4) > 0);
                let (timer, due) = &mut records[owner];
                timers.set(timer, owner, *due);
            } else if let Some(fired) = timers.pop_due(due) {
                assert_eq!(records[fired].1, records.iter().filter_map(|record| record.1).min());
                records[fired].1 = None;
            }
            assert_eq!(timers.next_due(), records.iter().filter_map(|record| record.1).min());
        }
    }
}
