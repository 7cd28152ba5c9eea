//! The best set of GPUs within one node: the highest minimum cut, then the most links, then the
//! closest, then the most links and closeness left for later jobs, then the lowest indexes.
//!
//! Every set is visited, at a few nanoseconds each. A set's weakest GPU bounds its cut, and the
//! other criteria are sums over pairs, so both are carried along. The real cut is worked out only
//! for a set that may be the best so far.

use super::shape::{MAX_DEGREE, Shape};
use crate::view::cluster::bits;

/// With more GPUs to choose from, the search is greedy.
pub const EXACT_LIMIT: u32 = 16;

/// The four sums share one number, each in bits of its own, so that one comparison ranks them.
const FIELD_BITS: u32 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub set: u64,
    pub cut: i32,
    /// Links, then closeness, within the set. It compares across nodes.
    pub cohesion: i64,
}

#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub free: u64,
    /// Part of `free`.
    pub required: u64,
    pub count: u32,
    /// Sets with a lower cut are of no use.
    pub min_cut: i32,
    /// Asked of a set and its cut before it becomes the best.
    pub accepts: &'a dyn Fn(u64, i32) -> bool,
}

pub fn best(shape: &Shape, query: Query) -> Option<Found> {
    match query.free.count_ones() {
        free if free < query.count || query.required.count_ones() > query.count => None,
        0..=8 => Search::<8>::new(shape, query).exhaustive(),
        9..=EXACT_LIMIT => Search::<16>::new(shape, query).exhaustive(),
        _ => Search::<64>::new(shape, query).greedy(),
    }
}

/// A set under construction. Lanes are the free GPUs, in order.
#[derive(Clone, Copy)]
struct Partial<const N: usize> {
    set: u64,
    score: i64,
    /// Each GPU's links into the set. Those outside it are raised out of the way.
    degrees: [i16; N],
    /// What adding each GPU would add to the score.
    gains: [i64; N],
}

struct Search<'a, const N: usize> {
    shape: &'a Shape,
    query: Query<'a>,
    lanes: usize,
    gpu_of_lane: [u8; N],
    degree_rows: [[i16; N]; N],
    gain_rows: [[i64; N]; N],
    empty: Partial<N>,
    /// (cut, score) to beat, and the set that has it.
    best: (i32, i64),
    best_set: Option<u64>,
    /// Sides of recent minimum cuts. One of them usually shows at once that the next set is weak too.
    weak_sides: [u64; 4],
}

impl<'a, const N: usize> Search<'a, N> {
    fn new(shape: &'a Shape, query: Query<'a>) -> Self {
        let outside = MAX_DEGREE as i16;
        let mut search = Self {
            shape,
            query,
            lanes: query.free.count_ones() as usize,
            gpu_of_lane: [0; N],
            degree_rows: [[0; N]; N],
            gain_rows: [[0; N]; N],
            empty: Partial {
                set: 0,
                score: 0,
                degrees: [outside; N],
                gains: [0; N],
            },
            best: (query.min_cut - 1, i64::MAX),
            best_set: None,
            weak_sides: [0; 4],
        };
        for (lane, gpu) in bits(query.free).enumerate() {
            let switch = shape.to_switch[gpu];
            let switch_links = i64::from(switch.links) << FIELD_BITS;
            let mut gain = if query.count > 1 {
                switch_links << (2 * FIELD_BITS)
            } else {
                0
            } - switch_links;
            for (other_lane, other) in bits(query.free).enumerate() {
                let edge = shape.edge(gpu, other);
                let value = i64::from(edge.links) << FIELD_BITS | i64::from(edge.closeness);
                // Taking a GPU takes all its pairs from what is left; a pair inside the set only once.
                gain -= value;
                search.gain_rows[lane][other_lane] = value << (2 * FIELD_BITS) | value;
                search.degree_rows[lane][other_lane] = edge.weight;
            }
            search.gpu_of_lane[lane] = gpu as u8;
            search.degree_rows[lane][lane] = -outside;
            search.empty.degrees[lane] += switch.weight;
            search.empty.gains[lane] = gain;
        }
        search
    }

    fn degrees_with(&self, partial: &Partial<N>, lane: usize) -> [i16; N] {
        std::array::from_fn(|other| {
            partial.degrees[other].wrapping_add(self.degree_rows[lane][other])
        })
    }

    fn with(&self, partial: &Partial<N>, lane: usize) -> Partial<N> {
        Partial {
            set: partial.set | 1 << self.gpu_of_lane[lane],
            score: partial.score + partial.gains[lane],
            degrees: self.degrees_with(partial, lane),
            gains: std::array::from_fn(|other| partial.gains[other] + self.gain_rows[lane][other]),
        }
    }

    /// The required GPUs as a set, and the other lanes as bits.
    fn start(&self) -> (Partial<N>, u64) {
        let is_required = |lane: &usize| self.query.required >> self.gpu_of_lane[*lane] & 1 == 1;
        let optional = (0..self.lanes)
            .filter(|lane| !is_required(lane))
            .fold(0, |lanes, lane| lanes | 1 << lane);
        (
            (0..self.lanes)
                .filter(is_required)
                .fold(self.empty, |partial, lane| self.with(&partial, lane)),
            optional,
        )
    }

    fn exhaustive(&mut self) -> Option<Found> {
        let (start, optional) = self.start();
        match self.query.count - start.set.count_ones() {
            0 => self.consider(start.set, &start.degrees, start.score),
            missing => self.extend(&start, optional, optional.count_ones(), missing),
        }
        self.found()
    }

    fn extend(&mut self, partial: &Partial<N>, mut lanes: u64, mut lanes_left: u32, missing: u32) {
        while lanes_left >= missing {
            let lane = lanes.trailing_zeros() as usize % N;
            (lanes, lanes_left) = (lanes & (lanes - 1), lanes_left - 1);
            if missing > 1 {
                self.extend(&self.with(partial, lane), lanes, lanes_left, missing - 1);
            } else {
                self.consider(
                    partial.set | 1 << self.gpu_of_lane[lane],
                    &self.degrees_with(partial, lane),
                    partial.score + partial.gains[lane],
                );
            }
        }
    }

    #[inline]
    fn consider(&mut self, set: u64, degrees: &[i16; N], score: i64) {
        let weakest_gpu = degrees.iter().copied().fold(i16::MAX, i16::min);
        if (i32::from(weakest_gpu), score) > self.best {
            self.weigh(set, score);
        }
    }

    #[inline(never)]
    fn weigh(&mut self, set: u64, score: i64) {
        let rules_out = |side: &u64| {
            set & side != 0
                && set & !side != 0
                && (
                    self.shape
                        .crossing(set & side, set & !side, |edge| edge.weight.into()),
                    score,
                ) <= self.best
        };
        if let Some(position) = self.weak_sides.iter().position(rules_out) {
            return self.weak_sides.swap(0, position);
        }
        let (cut, side) = self.shape.min_cut(set);
        if side.count_ones() > 1 {
            self.weak_sides.rotate_right(1);
            self.weak_sides[0] = self.widen(side, set & !side);
        }
        if (cut, score) > self.best && (self.query.accepts)(set, cut) {
            (self.best, self.best_set) = ((cut, score), Some(set));
        }
    }

    /// Puts every other free GPU on the side that holds it more tightly, so that the cut suits other sets.
    fn widen(&self, mut side: u64, mut other: u64) -> u64 {
        for gpu in bits(self.query.free & !side & !other) {
            let pull = |towards| {
                self.shape
                    .crossing(1 << gpu, towards, |edge| edge.weight.into())
            };
            if pull(side) > pull(other) {
                side |= 1 << gpu
            } else {
                other |= 1 << gpu
            }
        }
        side
    }

    /// Grows a set from each GPU in turn, always by the GPU that adds most.
    fn greedy(&mut self) -> Option<Found> {
        let (start, optional) = self.start();
        for first in bits(optional) {
            let (mut partial, mut lanes, mut next) = (start, optional, Some(first));
            while let Some(lane) = next.filter(|_| partial.set.count_ones() < self.query.count) {
                (partial, lanes) = (self.with(&partial, lane), lanes & !(1 << lane));
                next = bits(lanes).min_by_key(|lane| -partial.gains[*lane]);
            }
            self.consider(partial.set, &partial.degrees, partial.score);
        }
        if optional == 0 {
            self.consider(start.set, &start.degrees, start.score);
        }
        self.found()
    }

    fn found(&self) -> Option<Found> {
        // The two lower fields are never above zero, so rounding up leaves the upper two.
        let cohesion = -(-self.best.1 >> (2 * FIELD_BITS));
        self.best_set.map(|set| Found {
            set,
            cut: self.best.0,
            cohesion,
        })
    }
}
