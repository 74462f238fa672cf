//! Counts the pages of a program's files once, however many processes run it.
//!
//! The kernel's exact figure takes a walk of every page table. This one needs only each process's status: processes that
//! run the same program are taken to map the same pages, so together they count as the one that maps the most. An error
//! can only be in pages that the kernel may drop.

use super::procfs::Footprint;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TreeSize {
    pub bytes: u64,
    /// The part of that which is mapped files, and which another such tree would not add.
    pub shared: u64,
}

/// What the processes of one program map.
#[derive(Default)]
struct Mappings {
    sum: u64,
    /// How many processes map each amount.
    counts: BTreeMap<u64, usize>,
}

#[derive(Default)]
pub struct Sharing {
    /// Each child's processes when they were last measured, by the child's pid.
    trees: BTreeMap<i32, Vec<Footprint>>,
    /// Kept in step with those, so that a sample costs the same however many children there are.
    programs: BTreeMap<u64, Mappings>,
}

impl Sharing {
    pub fn measure(&mut self, leader: i32, tree: Vec<Footprint>) -> TreeSize {
        self.forget(leader);
        for process in &tree {
            let mappings = self.programs.entry(process.program).or_default();
            mappings.sum += process.mapped;
            *mappings.counts.entry(process.mapped).or_default() += 1;
        }
        let share = |process: &Footprint| {
            let Mappings { sum, counts } = &self.programs[&process.program];
            let most = counts.last_key_value().map_or(0, |(most, _)| *most);
            (u128::from(process.mapped) * u128::from(most) / u128::from(*sum).max(1)) as u64
        };
        let shared = tree.iter().map(share).sum();
        let held: u64 = tree.iter().map(|process| process.held).sum();
        self.trees.insert(leader, tree);
        TreeSize { bytes: held + shared, shared }
    }

    pub fn forget(&mut self, leader: i32) {
        for process in self.trees.remove(&leader).unwrap_or_default() {
            let Some(mappings) = self.programs.get_mut(&process.program) else { continue };
            mappings.sum -= process.mapped;
            if let Some(others @ 1..) = mappings.counts.remove(&process.mapped).map(|count| count - 1) {
                mappings.counts.insert(process.mapped, others);
            }
            if mappings.counts.is_empty() {
                self.programs.remove(&process.program);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processes_of_one_program_divide_its_files_among_them() {
        let node = Footprint { held: 30, mapped: 40, program: 1 };
        let python = Footprint { held: 50, mapped: 10, program: 2 };
        let mut sharing = Sharing::default();
        assert_eq!(sharing.measure(1, vec![node]), TreeSize { bytes: 70, shared: 40 });
        assert_eq!(sharing.measure(2, vec![node, python]), TreeSize { bytes: 110, shared: 30 });
        assert_eq!(sharing.measure(1, vec![node]).bytes, 50);
        sharing.forget(2);
        assert_eq!(sharing.measure(1, vec![node]).bytes, 70);
        sharing.forget(1);
        assert!(sharing.programs.is_empty());
    }
}
