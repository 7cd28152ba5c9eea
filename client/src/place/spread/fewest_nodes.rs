//! Which pools, so many in number, can supply a job from the fewest nodes.
//!
//! The largest pools may be made of scraps, so this is a knapsack problem. It is bounded by putting a
//! price, in GPUs, on each node. A pool is then worth what its nodes have above that price, and `n`
//! nodes can give no more than `n` prices and the worth of the best pools. The bound usually shows that
//! the first choice is the best. Where it does not, it prunes an exact search.

use std::cmp::Reverse;

use super::sizes::Sizes;

/// A price is a whole number of these parts of a GPU.
const PARTS_OF_A_GPU: i64 = 4;

/// This many steps take about a quarter of a millisecond.
const MAX_STEPS: usize = 20_000;

/// The work that the exact searches for one arrangement have done.
#[derive(Default)]
pub struct Budget {
    steps: usize,
}

impl Budget {
    pub fn is_spent(&self) -> bool {
        self.steps > MAX_STEPS
    }
}

/// What one node costs, in parts of a GPU.
#[derive(Clone, Copy)]
struct Price(i64);

impl Price {
    /// What is left of some GPUs after paying for the nodes that they are on.
    fn worth(self, gpus: u32, nodes: u32) -> i64 {
        i64::from(gpus) * PARTS_OF_A_GPU - i64::from(nodes) * self.0
    }

    /// The most that any of these nodes can be worth together.
    fn worth_of(self, sizes: &Sizes) -> i64 {
        sizes.total_worth(|size| self.worth(size, 1))
    }
}

/// The search among the pools under one group.
pub struct Search<'a> {
    /// The nodes that the job may take whatever is chosen.
    given: Sizes,
    choices: Vec<&'a Sizes>,
    demand: u32,
    /// The best pools so far, as positions among the choices.
    chosen: Vec<usize>,
    nodes: u32,
}

/// The number of nodes that one price shows to be needed.
#[derive(Clone, Copy)]
struct Bound {
    price: Price,
    nodes: f64,
}

impl<'a> Search<'a> {
    /// Starts from the first `count` choices. It is `None` if those are not enough.
    pub fn new(given: Sizes, choices: Vec<&'a Sizes>, count: usize, demand: u32) -> Option<Self> {
        let mut search = Self {
            given,
            choices,
            demand,
            chosen: (0..count).collect(),
            nodes: 0,
        };
        search.nodes = search.nodes_with(&search.chosen)?;
        Some(search)
    }

    pub fn nodes(&self) -> u32 {
        self.nodes
    }

    pub fn into_chosen(self) -> Vec<usize> {
        self.chosen
    }

    fn nodes_with(&self, chosen: &[usize]) -> Option<u32> {
        let mut sizes = self.given.clone();
        for position in chosen {
            sizes.add(self.choices[*position]);
        }
        sizes.nodes_for(self.demand)
    }

    fn consider(&mut self, chosen: Vec<usize>) {
        if let Some(nodes) = self.nodes_with(&chosen).filter(|nodes| *nodes < self.nodes) {
            self.nodes = nodes;
            self.chosen = chosen;
        }
    }

    /// Finds the best pools, if they need fewer nodes than `rival` and the budget lasts.
    pub fn try_to_beat(&mut self, rival: u32, budget: &mut Budget) {
        if self.chosen.is_empty() || self.chosen.len() == self.choices.len() {
            return;
        }
        let Some(bound) = self.tightest_bound(rival) else {
            return;
        };
        let mut most_nodes = bound.nodes.ceil() as u32;
        while most_nodes < rival.min(self.nodes) && !budget.is_spent() {
            if let Some(chosen) = Attempt::new(self, bound.price, most_nodes).run(budget) {
                self.consider(chosen);
            }
            most_nodes += 1;
        }
    }

    /// The bound rises and then falls with the price, so this climbs to its top in ever smaller steps.
    /// It is `None` as soon as one shows that there is nothing to gain.
    fn tightest_bound(&mut self, rival: u32) -> Option<Bound> {
        let all = self.choices.iter().copied().chain([&self.given]);
        let highest = i64::from(all.map(Sizes::largest).max()?) * PARTS_OF_A_GPU;
        let mut best = self.bound_at(Price(highest));
        let mut step = highest / 2;
        while (best.nodes.ceil() as u32) < rival.min(self.nodes) {
            if step == 0 {
                return Some(best);
            }
            let prices = [best.price.0 - step, best.price.0 + step].into_iter();
            let higher = prices
                .filter(|price| (1..=highest).contains(price))
                .map(|price| self.bound_at(Price(price)))
                .find(|bound| bound.nodes > best.nodes);
            match higher {
                Some(bound) => best = bound,
                None => step /= 2,
            }
        }
        None
    }

    /// The pools that are worth most at a price are likely to be good ones, so it tries them too.
    fn bound_at(&mut self, price: Price) -> Bound {
        let count = self.chosen.len();
        let mut valued = self.valued_at(price);
        valued.select_nth_unstable(count - 1);
        valued.truncate(count);
        let worth: i64 = valued.iter().map(|pool| pool.worth.0).sum();
        self.consider(valued.iter().map(|pool| pool.position).collect());
        let to_pay = price.worth(self.demand, 0) - worth - price.worth_of(&self.given);
        Bound {
            price,
            nodes: to_pay as f64 / price.0 as f64,
        }
    }

    fn valued_at(&self, price: Price) -> Vec<Valued> {
        let choices = self.choices.iter().enumerate();
        let valued = choices.map(|(position, sizes)| Valued {
            worth: Reverse(price.worth_of(sizes)),
            position,
        });
        valued.collect()
    }
}

/// A choice and its worth. The worthiest sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Valued {
    worth: Reverse<i64>,
    position: usize,
}

/// The largest nodes of one pool.
#[derive(Clone, Copy, Default)]
struct Helping {
    nodes: u32,
    gpus: u32,
}

/// The start of a solution. Of two with as many pools and nodes, the better sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Partial {
    pools: usize,
    nodes: u32,
    gpus: Reverse<u32>,
    /// Its latest pick, as a position in [`Attempt::picks`].
    last_pick: Option<usize>,
}

struct Pick {
    choice: usize,
    previous: Option<usize>,
}

/// An exact search for pools that need no more than `most_nodes`. It takes the pools in the order of
/// their worth, and keeps each start of a solution that the bound does not rule out.
struct Attempt<'a> {
    search: &'a Search<'a>,
    price: Price,
    most_nodes: u32,
    by_worth: Vec<Valued>,
    /// For each number of the worthiest pools, their worth together.
    worth_of_first: Vec<i64>,
    picks: Vec<Pick>,
}

impl<'a> Attempt<'a> {
    fn new(search: &'a Search<'a>, price: Price, most_nodes: u32) -> Self {
        let mut by_worth = search.valued_at(price);
        by_worth.sort_unstable();
        let mut worth_of_first = vec![0];
        for (count, pool) in by_worth.iter().enumerate() {
            worth_of_first.push(worth_of_first[count] + pool.worth.0);
        }
        Self {
            search,
            price,
            most_nodes,
            by_worth,
            worth_of_first,
            picks: Vec::new(),
        }
    }

    fn run(mut self, budget: &mut Budget) -> Option<Vec<usize>> {
        let from_given = helpings(&self.search.given).chain([Helping::default()]);
        let mut partials: Vec<Partial> = from_given
            .map(|helping| Partial {
                pools: 0,
                nodes: helping.nodes,
                gpus: Reverse(helping.gpus),
                last_pick: None,
            })
            .collect();
        for next in 0..self.by_worth.len() {
            partials.retain(|partial| self.slack(partial, next).is_some());
            if partials.is_empty() || budget.is_spent() {
                return None;
            }
            let longer = self.extend(&partials, next, budget);
            let mut complete = longer.iter();
            if let Some(found) = complete.find(|partial| partial.gpus.0 >= self.search.demand) {
                return Some(self.choices_in(found));
            }
            partials.extend(longer);
            partials.sort();
            partials.dedup_by_key(|partial| (partial.pools, partial.nodes));
        }
        None
    }

    /// How much worth a start could lose and still meet the demand, with the pools from `next` on. It
    /// is `None` if the start cannot be completed.
    fn slack(&self, partial: &Partial, next: usize) -> Option<i64> {
        let pools_left = self.search.chosen.len().checked_sub(partial.pools)?;
        let nodes_left = self.most_nodes.checked_sub(partial.nodes)?;
        let best_rest = self.worth_of_first.get(next + pools_left)? - self.worth_of_first[next];
        let missing = self.search.demand.saturating_sub(partial.gpus.0);
        let slack = best_rest - self.price.worth(missing, nodes_left);
        (slack >= 0).then_some(slack)
    }

    /// Each hopeful way to add nodes of the pool `next` to one of these starts.
    fn extend(&mut self, partials: &[Partial], next: usize, budget: &mut Budget) -> Vec<Partial> {
        let pool = self.by_worth[next];
        let slacks = partials.iter().filter_map(|start| self.slack(start, next));
        let least_worth = pool.worth.0 - slacks.max().unwrap_or(0);
        let hopeful: Vec<Helping> = helpings(self.search.choices[pool.position])
            .filter(|helping| self.price.worth(helping.gpus, helping.nodes) >= least_worth)
            .collect();
        budget.steps += partials.len() * (1 + hopeful.len());

        let mut longer = Vec::new();
        for start in partials {
            let last_pick = Some(self.picks.len());
            self.picks.push(Pick {
                choice: pool.position,
                previous: start.last_pick,
            });
            let each = hopeful.iter().map(|helping| Partial {
                pools: start.pools + 1,
                nodes: start.nodes + helping.nodes,
                gpus: Reverse(start.gpus.0 + helping.gpus),
                last_pick,
            });
            longer.extend(each.filter(|partial| self.slack(partial, next + 1).is_some()));
        }
        longer
    }

    fn choices_in(&self, partial: &Partial) -> Vec<usize> {
        let trail = std::iter::successors(partial.last_pick, |pick| self.picks[*pick].previous);
        trail.map(|pick| self.picks[pick].choice).collect()
    }
}

/// The largest node of a pool, the largest two, and so on.
fn helpings(sizes: &Sizes) -> impl Iterator<Item = Helping> {
    sizes.largest_first().scan(Helping::default(), |sum, size| {
        sum.nodes += 1;
        sum.gpus += size;
        Some(*sum)
    })
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// Each pool leans to large or to small nodes, so that the largest pools are often not the best.
    fn random_pool(random: &mut Rng) -> Vec<u32> {
        let largest = random.u32(1..=8);
        let count = random.u32(1..=24 / largest);
        (0..count).map(|_| random.u32(1..=largest)).collect()
    }

    fn nodes_needed(mut nodes: Vec<u32>, demand: u32) -> Option<u32> {
        nodes.sort_unstable();
        let mut count = 0;
        let mut supply = 0;
        while supply < demand {
            supply += nodes.pop()?;
            count += 1;
        }
        Some(count)
    }

    #[test]
    fn it_finds_the_fewest_nodes_of_any_choice_of_pools() {
        let mut improved = 0;
        for seed in 0..1000 {
            let random = &mut Rng::with_seed(seed);
            let given = if seed % 4 == 0 {
                random_pool(random)
            } else {
                Vec::new()
            };
            let mut pools: Vec<Vec<u32>> = (0..9).map(|_| random_pool(random)).collect();
            pools.sort_by_key(|pool| Reverse(pool.iter().sum::<u32>()));
            let count = random.usize(1..=5);
            let without_last: u32 = pools[..count - 1].iter().flatten().chain(&given).sum();
            let demand = without_last + random.u32(1..=pools[count - 1].iter().sum());

            let choices =
                (0..1_u32 << pools.len()).filter(|bits| bits.count_ones() == count as u32);
            let fewest = choices.filter_map(|bits| {
                let chosen = (0..pools.len()).filter(|at| bits >> at & 1 == 1);
                let nodes = chosen.flat_map(|at| &pools[at]).chain(&given);
                nodes_needed(nodes.copied().collect(), demand)
            });

            let sizes: Vec<Sizes> = pools.iter().cloned().map(Sizes::from_iter).collect();
            let given_sizes = Sizes::from_iter(given.clone());
            let mut search =
                Search::new(given_sizes, sizes.iter().collect(), count, demand).unwrap();
            let at_first = search.nodes();
            let mut budget = Budget::default();
            search.try_to_beat(at_first, &mut budget);
            assert_eq!(Some(search.nodes()), fewest.min(), "case {seed}");
            assert_eq!(search.chosen.len(), count);
            improved += u32::from(search.nodes() < at_first && budget.steps > 0);
        }
        assert!(
            improved > 10,
            "only {improved} cases needed the exact search"
        );
    }
}
