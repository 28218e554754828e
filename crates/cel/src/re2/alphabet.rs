//! Shrinks Unicode to the characters that one pattern can tell apart.
//!
//! The UTF-8 automaton of `\pL` has hundreds of states, and `{1,255}` copies it 255 times. But to that pattern all
//! letters beyond ASCII are alike, so one stand-in replaces them, in the pattern and in the text. ASCII stays as it is.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind};

const FIRST_WIDE: char = '\u{80}';

/// Inclusive ranges of characters beyond ASCII.
type Set = Vec<(char, char)>;

pub(super) struct Alphabet {
    /// The first character of each run of like characters, in order from `FIRST_WIDE`, and the run's stand-in.
    runs: Vec<(char, char)>,
}

impl Alphabet {
    pub(super) fn of(tree: &Hir, work: &mut usize) -> Self {
        let mut sets = BTreeSet::new();
        collect_sets(tree, &mut sets);
        let edges = sets.iter().flatten().flat_map(|&(low, high)| (high..=char::MAX).nth(1).into_iter().chain([low]));
        let mut starts = BTreeSet::from([FIRST_WIDE]);
        starts.extend(edges);
        let mut alphabet = Self { runs: starts.into_iter().map(|start| (start, FIRST_WIDE)).collect() };

        // Each set splits every group of runs into those inside it and those outside.
        let (mut groups, mut unused) = (vec![0_usize; alphabet.runs.len()], 1);
        for set in &sets {
            let mut inside = BTreeMap::new();
            for run in set.iter().flat_map(|&range| alphabet.runs_in(range)) {
                let next = unused + inside.len();
                groups[run] = *inside.entry(groups[run]).or_insert(next);
                *work += 16;
            }
            unused += inside.len();
        }
        let stand_ins: BTreeMap<_, _> = BTreeSet::from_iter(&groups).into_iter().zip(FIRST_WIDE..=char::MAX).collect();
        for ((_, stand_in), group) in alphabet.runs.iter_mut().zip(&groups) {
            *stand_in = stand_ins[group];
        }
        alphabet
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(self.runs.as_slice())
    }

    pub(super) fn respell<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if text.is_ascii() {
            return text.into();
        }
        text.chars().map(|letter| if letter.is_ascii() { letter } else { self.runs[self.run_of(letter)].1 }).collect()
    }

    pub(super) fn respell_tree(&self, tree: &Hir) -> Hir {
        let each = |parts: &[Hir]| parts.iter().map(|part| self.respell_tree(part)).collect();
        match tree.kind() {
            HirKind::Literal(literal) => Hir::literal(self.respell(&String::from_utf8_lossy(&literal.0)).as_bytes()),
            HirKind::Class(Class::Unicode(class)) => {
                let runs = wide_part(class).flat_map(|range| &self.runs[self.runs_in(range)]);
                let mut respelled = ClassUnicode::new([ClassUnicodeRange::new('\0', '\x7f')]);
                respelled.intersect(class);
                respelled.union(&ClassUnicode::new(runs.map(|&(_, it)| ClassUnicodeRange::new(it, it))));
                // Collected anew, to drop the room that the runs took.
                Hir::class(Class::Unicode(ClassUnicode::new(respelled.iter().copied())))
            }
            HirKind::Repetition(repeat) => Hir::repetition(repeat.with(self.respell_tree(&repeat.sub))),
            HirKind::Capture(group) => self.respell_tree(&group.sub),
            HirKind::Concat(parts) => Hir::concat(each(parts)),
            HirKind::Alternation(parts) => Hir::alternation(each(parts)),
            HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => tree.clone(),
        }
    }

    fn run_of(&self, letter: char) -> usize {
        self.runs.partition_point(|&(start, _)| start <= letter).saturating_sub(1)
    }

    fn runs_in(&self, (low, high): (char, char)) -> Range<usize> {
        self.run_of(low)..self.run_of(high) + 1
    }
}

fn wide_part(class: &ClassUnicode) -> impl Iterator<Item = (char, char)> {
    class.iter().filter(|range| !range.end().is_ascii()).map(|range| (range.start().max(FIRST_WIDE), range.end()))
}

fn collect_sets(tree: &Hir, sets: &mut BTreeSet<Set>) {
    match tree.kind() {
        HirKind::Literal(literal) => {
            let text = String::from_utf8_lossy(&literal.0);
            sets.extend(text.chars().filter(|letter| !letter.is_ascii()).map(|letter| vec![(letter, letter)]));
        }
        HirKind::Class(Class::Unicode(class)) => sets.extend([wide_part(class).collect()]),
        other => other.subs().iter().for_each(|part| collect_sets(part, sets)),
    }
}
