//! The kinds of damage.

use fastrand::Rng;

/// Lengths and counts at their edges, as fixed numbers and as varints.
const EDGES: &[&[u8]] = &[
    &[0],
    &[1],
    &[0x7f],
    &[0x80],
    &[0xff],
    &[0xff, 0xff],
    &[0x7f, 0xff],
    &[0; 4],
    &[0xff; 4],
    &[0x7f, 0xff, 0xff, 0xff],
    &[0x80, 0, 0, 0],
    &[0xff, 0xff, 0xff, 0xff, 0x0f],
    &[0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
    &[0x80, 0, 0, 0, 0, 0, 0, 0],
    &[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01],
];

pub fn among<'a, T>(random: &mut Rng, choices: &'a [T]) -> &'a T {
    &choices[random.usize(..choices.len())]
}

/// Makes one change, or a few.
pub fn mutate(random: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..*among(random, &[1, 1, 1, 2, 5]) {
        let start = random.usize(..=bytes.len());
        let (end, edge) = (random.usize(start..=bytes.len().min(start + 40)), *among(random, EDGES));
        match random.u8(..8) {
            0 => bytes.truncate(start),
            1 => drop(bytes.drain(start..end)),
            2 => drop(bytes.splice(start..start, bytes[start..end].to_vec())),
            3 => drop(bytes.splice(start..end.min(start + 1), edge.iter().copied())),
            4 | 5 => bytes[start..].iter_mut().zip(edge).for_each(|(byte, new)| *byte = *new),
            _ => bytes.get_mut(start).into_iter().for_each(|byte| *byte ^= 1 << random.u8(..8)),
        }
    }
}
