//! Choosing a job's pools: the fewest, then under the lowest switch, and then with the fewest nodes.

use std::cmp::Reverse;

use super::fewest_nodes::{Budget, Search};
use super::pool::{Pool, fewest_needed};
use super::sizes::Sizes;
use crate::place::candidate::Candidate;
use crate::place::ids::GroupId;
use crate::place::job::{Job, Size};

/// The level of a job that no one group holds.
const WHOLE_CLUSTER: usize = usize::MAX;

/// How far a job is spread. The lesser is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spread {
    pools: usize,
    /// The level of the lowest group that holds those pools.
    level: usize,
    pub nodes: u32,
}

/// What decides between pools over which a job is spread equally far. The lesser is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fit {
    lack_of_sound_gpus: u32,
    whole_pools: u32,
    supply: u32,
}

/// The pools that a job gets.
pub struct Arrangement {
    pub spread: Spread,
    pub fit: Fit,
    /// All the candidates in those pools, pool by pool.
    pub members: Vec<Candidate>,
    /// Whether other pools might have done with fewer nodes.
    pub is_approximate: bool,
}

impl Arrangement {
    /// `members` are in rank order, and can all reach each other.
    pub fn best(job: &Job, members: &[Candidate]) -> Option<Self> {
        let pools = Pool::all_in(job, members);
        let pool_count = fewest_needed(job, &pools)?;
        let mut levels = (0..job.placer.group_levels()).chain([WHOLE_CLUSTER]);
        levels.find_map(|level| {
            let scopes = scopes_at(job, &pools, level, pool_count);
            Self::best_within(job, &scopes, level, pool_count)
        })
    }

    fn best_within(job: &Job, scopes: &[&[Pool]], level: usize, pools: usize) -> Option<Self> {
        let stocks: Vec<Stock> = scopes.iter().map(|scope| Stock::new(job, scope)).collect();
        let mut searches = Vec::new();
        for stock in &stocks {
            searches.push(stock.search(job, pools - stock.required.len())?);
        }
        let mut nodes = searches.iter().map(Search::nodes).min()?;
        let mut budget = Budget::default();
        for search in &mut searches {
            search.try_to_beat(nodes, &mut budget);
            nodes = nodes.min(search.nodes());
        }

        let choices = (stocks.iter().zip(searches))
            .filter(|(_, search)| search.nodes() == nodes)
            .map(|(stock, search)| Choice::new(stock, search.into_chosen(), nodes).tightened());
        let best = choices.min_by_key(|choice| choice.fit())?;
        Some(Self {
            spread: Spread {
                pools,
                level,
                nodes: nodes + job.included.len() as u32,
            },
            fit: best.fit(),
            members: best.members(),
            is_approximate: budget.is_spent(),
        })
    }
}

/// The pools under each group of one level, where `pool_count` of them can supply the job.
fn scopes_at<'a>(
    job: &Job,
    pools: &'a [Pool<'a>],
    level: usize,
    pool_count: usize,
) -> Vec<&'a [Pool<'a>]> {
    if level == WHOLE_CLUSTER {
        return vec![pools];
    }
    let required_count = count_required(pools);
    // Rank order keeps together all that is under one group.
    let scopes =
        pools.chunk_by(|one, next| group_at(job, one, level) == group_at(job, next, level));
    let fitting = scopes.filter(|scope| {
        scope.len() >= pool_count
            && group_at(job, &scope[0], level).is_some()
            && count_required(scope) == required_count
            && fewest_needed(job, scope) == Some(pool_count)
    });
    fitting.collect()
}

fn count_required(pools: &[Pool]) -> usize {
    pools.iter().filter(|pool| pool.is_required()).count()
}

/// The highest group that holds a pool and is not above `level`.
fn group_at(job: &Job, pool: &Pool, level: usize) -> Option<GroupId> {
    job.placer.highest_up_to(pool.group(job), level)
}

/// What some pools have between them.
#[derive(Clone, Copy, Default)]
struct Totals {
    supply: u32,
    sound_supply: u32,
    whole_pools: u32,
}

impl Totals {
    fn with(self, other: Self) -> Self {
        Self {
            supply: self.supply + other.supply,
            sound_supply: self.sound_supply + other.sound_supply,
            whole_pools: self.whole_pools + other.whole_pools,
        }
    }

    fn without(self, other: Self) -> Self {
        Self {
            supply: self.supply - other.supply,
            sound_supply: self.sound_supply - other.sound_supply,
            whole_pools: self.whole_pools - other.whole_pools,
        }
    }

    fn fit(self, demand: u32) -> Fit {
        Fit {
            lack_of_sound_gpus: demand.saturating_sub(self.sound_supply),
            whole_pools: self.whole_pools,
            supply: self.supply,
        }
    }
}

/// A pool, with all that the choice among pools reads of it.
struct Lot<'a> {
    members: &'a [Candidate],
    totals: Totals,
    optional_sizes: Sizes,
}

impl<'a> Lot<'a> {
    fn new(job: &Job, pool: &Pool<'a>) -> Self {
        Self {
            members: pool.members,
            totals: Totals {
                supply: pool.supply,
                sound_supply: pool.sound_supply(job),
                whole_pools: job.rooms().of(pool.id()).is_whole.into(),
            },
            optional_sizes: pool.optional_sizes(job),
        }
    }
}

/// The pools under one group.
struct Stock<'a> {
    required: Vec<Lot<'a>>,
    /// The largest come first.
    optional: Vec<Lot<'a>>,
    demand: u32,
    demand_after_included: u32,
}

impl<'a> Stock<'a> {
    fn new(job: &Job, pools: &[Pool<'a>]) -> Self {
        let mut stock = Self {
            required: Vec::new(),
            optional: Vec::with_capacity(pools.len()),
            demand: job.demand(),
            demand_after_included: Pool::demand_after_included(job, pools),
        };
        for pool in pools {
            if pool.is_required() {
                stock.required.push(Lot::new(job, pool));
            } else {
                stock.optional.push(Lot::new(job, pool));
            }
        }
        stock.optional.sort_by_key(|lot| {
            let totals = lot.totals;
            let sizes = Reverse((totals.supply, totals.sound_supply));
            (sizes, totals.whole_pools)
        });
        stock
    }

    fn required_sizes(&self) -> Sizes {
        let mut sizes = Sizes::default();
        for lot in &self.required {
            sizes.add(&lot.optional_sizes);
        }
        sizes
    }

    fn search(&self, job: &Job, optional_count: usize) -> Option<Search<'_>> {
        // A job that gives its number of nodes has as many in any pools, so the largest will do.
        let choices = match job.size {
            Size::PerNode { .. } => &self.optional[..optional_count],
            Size::Total(_) | Size::Partitions(_) => &self.optional[..],
        };
        let choices = choices.iter().map(|lot| &lot.optional_sizes).collect();
        let demand = self.demand_after_included;
        Search::new(self.required_sizes(), choices, optional_count, demand)
    }
}

/// Some of a stock's optional pools, with all its required ones.
struct Choice<'a> {
    stock: &'a Stock<'a>,
    /// Positions among the optional pools.
    chosen: Vec<usize>,
    /// How many nodes without included GPUs the job takes from them.
    nodes: u32,
    totals: Totals,
}

impl<'a> Choice<'a> {
    fn new(stock: &'a Stock<'a>, mut chosen: Vec<usize>, nodes: u32) -> Self {
        chosen.sort_unstable();
        let mut choice = Self {
            stock,
            chosen,
            nodes,
            totals: Totals::default(),
        };
        let each = choice.lots().map(|lot| lot.totals);
        choice.totals = each.fold(Totals::default(), Totals::with);
        choice
    }

    fn lots(&self) -> impl Iterator<Item = &'a Lot<'a>> {
        let stock = self.stock;
        let chosen = self.chosen.iter();
        let optional = chosen.map(|position| &stock.optional[*position]);
        stock.required.iter().chain(optional)
    }

    fn fit(&self) -> Fit {
        self.totals.fit(self.stock.demand)
    }

    fn members(&self) -> Vec<Candidate> {
        self.lots().flat_map(|lot| lot.members).copied().collect()
    }

    /// Gives up whole pools for begun ones, and then the smallest for the one that the rest of the job
    /// fits best. The job takes no more nodes for that.
    fn tightened(mut self) -> Self {
        let optional = &self.stock.optional;
        if self.chosen.len() == optional.len() {
            return self;
        }
        let mut sizes = Sizes::default();
        self.lots().for_each(|lot| sizes.add(&lot.optional_sizes));
        let mut is_chosen = vec![false; optional.len()];
        for position in &self.chosen {
            is_chosen[*position] = true;
        }
        for slot in 0..self.chosen.len() {
            let old = &optional[self.chosen[slot]];
            let is_last = slot + 1 == self.chosen.len();
            if old.totals.whole_pools == 0 && !is_last {
                continue;
            }
            sizes.remove(&old.optional_sizes);
            let others = self.totals.without(old.totals);
            if let Some(better) = self.replacement(others, &mut sizes, &is_chosen, is_last) {
                is_chosen.swap(self.chosen[slot], better);
                self.chosen[slot] = better;
                self.totals = others.with(optional[better].totals);
            }
            sizes.add(&optional[self.chosen[slot]].optional_sizes);
        }
        self
    }

    /// A pool that improves the fit when it joins `others`, whose nodes have these `sizes`. Until the
    /// last is replaced it is the largest begun pool, which leaves the most room for giving up more.
    fn replacement(
        &self,
        others: Totals,
        sizes: &mut Sizes,
        is_chosen: &[bool],
        is_last: bool,
    ) -> Option<usize> {
        let stock = self.stock;
        let mut best = None;
        let mut best_fit = self.fit();
        for (position, lot) in stock.optional.iter().enumerate() {
            let totals = others.with(lot.totals);
            if totals.supply < stock.demand {
                break;
            }
            let fit = totals.fit(stock.demand);
            if is_chosen[position] || fit >= best_fit || (!is_last && lot.totals.whole_pools > 0) {
                continue;
            }
            sizes.add(&lot.optional_sizes);
            let nodes = sizes.nodes_for(stock.demand_after_included);
            sizes.remove(&lot.optional_sizes);
            if nodes.is_some_and(|nodes| nodes <= self.nodes) {
                best = Some(position);
                best_fit = fit;
                if !is_last {
                    break;
                }
            }
        }
        best
    }
}
