//! Cutting a sequence of ops into rounds, where nothing records where one ends: the runs of a module on a GPU, or the
//! rounds of a loop of loose ops. The first ops show which of them comes once in each round.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use crate::xplane::Timespan;

/// The ops that are looked at before the rest stream by. No real round has as many.
const SAMPLE_OPS: usize = 1 << 19;
/// Two runs of a loose op are as likely two layers as two steps.
const LEAST_LOOP_ROUNDS: usize = 3;
/// A loop has to take this part of the time, so that a short one within a single long run is not taken for the steps.
const LEAST_LOOP_SHARE: f64 = 0.8;
/// What runs in every round takes this part of the time of all that repeats, if the rounds are not all alike.
const UNEVEN_LOOP_SHARE: f64 = 0.97;
/// Rounds are alike if this part of them has the usual number of ops.
const ALIKE_SHARE: f64 = 0.75;
/// The rarest few counts are tried as the number of rounds.
const COUNTS_TO_TRY: usize = 8;
/// A pause ends a round in place of the usual one if it is this many times as long.
const STANDS_OUT: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Repeating {
    /// Every op belongs to some run.
    Module,
    /// There may be no loop, and ops that are not part of it are left out.
    Loop,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct CutOp {
    pub span: Timespan,
    pub site: u32,
    pub is_outside_loops: bool,
}

/// One round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cut {
    pub span: Timespan,
    pub ops: u32,
}

#[derive(Clone, Copy)]
struct SiteCount {
    site: u32,
    count: usize,
    first_place: usize,
    last_place: usize,
    total_ps: u128,
    /// The sum of the pauses before its events.
    pauses_ps: u128,
    is_outside_loops: bool,
}

struct Plan {
    /// The site that comes once in each round.
    anchor: u32,
    /// How many ops of a round come before it. If that is unknown, the pauses tell.
    lead: Option<usize>,
    members: Option<HashSet<u32>>,
    /// The site that takes the most time.
    heaviest: u32,
}

pub(crate) struct RunCutter {
    repeating: Repeating,
    /// `None` while the sample is being taken, and `Some(None)` if nothing repeats.
    plan: Option<Option<Plan>>,
    /// The sample, and later the ops since the last anchor.
    pending: Vec<CutOp>,
    open: Option<Cut>,
    cuts: Vec<Cut>,
}

impl RunCutter {
    pub fn new(repeating: Repeating) -> Self {
        Self { repeating, plan: None, pending: Vec::new(), open: None, cuts: Vec::new() }
    }

    /// Takes the next op in the order of time.
    #[inline]
    pub fn push(&mut self, op: CutOp) {
        match &self.plan {
            Some(Some(plan)) if op.site == plan.anchor => self.cut(op, plan.lead),
            Some(Some(plan)) if plan.members.as_ref().is_some_and(|members| !members.contains(&op.site)) => {}
            Some(None) => {}
            _ if self.pending.len() < SAMPLE_OPS => self.pending.push(op),
            Some(_) => {
                self.close(self.pending.len());
                self.pending.push(op);
            }
            None => {
                self.decide();
                self.push(op);
            }
        }
    }

    /// The ops that are held to decide on.
    pub fn sample_size(&self) -> usize {
        if self.plan.is_none() { self.pending.len() } else { 0 }
    }

    /// Ends the sample.
    pub fn decide(&mut self) {
        if self.plan.is_none() {
            let sample = std::mem::take(&mut self.pending);
            self.plan = Some(plan(&sample, self.repeating));
            for op in sample {
                self.push(op);
            }
        }
    }

    /// The rounds, and the site that takes the most time in them.
    pub fn finish(mut self) -> Option<(Vec<Cut>, u32)> {
        self.decide();
        self.close(self.pending.len());
        self.cuts.extend(self.open);
        Some((self.cuts, self.plan??.heaviest))
    }

    fn cut(&mut self, anchor: CutOp, lead: Option<usize>) {
        self.pending.push(anchor);
        let at_anchor = self.pending.len() - 1;
        let first_of_next = lead.map_or_else(|| self.place_of_pause(), |lead| at_anchor.saturating_sub(lead));
        self.close(first_of_next);
        self.cuts.extend(self.open.take());
        self.close(self.pending.len());
    }

    /// The place of the pending op after the pause that ends a round. The last one is the anchor.
    fn place_of_pause(&self) -> usize {
        let start_ps = self.open.map_or(self.pending[0].span.begin_ps(), |open| open.span.end_ps());
        let pauses_ps: Vec<u64> = pauses_ps(&self.pending, start_ps).collect();
        let at_anchor = pauses_ps.len() - 1;
        let longest = (0..pauses_ps.len()).max_by_key(|&place| pauses_ps[place]).unwrap_or(at_anchor);
        if pauses_ps[longest] / STANDS_OUT > pauses_ps[at_anchor] {
            return longest;
        }
        // What comes straight before the first anchor is part of its round.
        if self.open.is_none() && (longest != at_anchor || pauses_ps[at_anchor] == 0) { 0 } else { at_anchor }
    }

    /// Adds the first pending ops to the open round.
    fn close(&mut self, count: usize) {
        for op in self.pending.drain(..count) {
            let open = self.open.get_or_insert(Cut { span: op.span, ops: 0 });
            *open = Cut { span: open.span.hull(op.span), ops: open.ops.saturating_add(1) };
        }
    }
}

/// The time before each op in which none ran.
fn pauses_ps(ops: &[CutOp], mut busy_until_ps: i64) -> impl Iterator<Item = u64> {
    ops.iter().map(move |op| {
        let pause_ps = Timespan::between(busy_until_ps, op.span.begin_ps()).duration_ps();
        busy_until_ps = busy_until_ps.max(op.span.end_ps());
        pause_ps
    })
}

/// From the rarest site to the commonest.
fn count_sites(ops: &[CutOp]) -> Vec<SiteCount> {
    let mut by_site = HashMap::<u32, SiteCount>::default();
    let start_ps = ops.first().map_or(0, |op| op.span.begin_ps());
    for (place, (op, pause_ps)) in ops.iter().zip(pauses_ps(ops, start_ps)).enumerate() {
        let new = SiteCount {
            site: op.site,
            count: 0,
            first_place: place,
            last_place: place,
            total_ps: 0,
            pauses_ps: 0,
            is_outside_loops: op.is_outside_loops,
        };
        let counted = by_site.entry(op.site).or_insert(new);
        counted.count += 1;
        counted.last_place = place;
        counted.total_ps += u128::from(op.span.duration_ps());
        counted.pauses_ps += u128::from(pause_ps);
    }
    let mut sites: Vec<SiteCount> = by_site.into_values().collect();
    sites.sort_unstable_by_key(|site| (site.count, site.first_place));
    sites
}

fn plan(sample: &[CutOp], repeating: Repeating) -> Option<Plan> {
    let mut sites = count_sites(sample);
    let mut members = None;
    let rounds =
        if repeating == Repeating::Module { count_runs(sample, &sites)? } else { count_rounds(sample, &sites)? };
    if repeating == Repeating::Loop {
        // A capture that starts or stops within a round has one run fewer of some ops.
        let least_count = (rounds - 1).max(LEAST_LOOP_ROUNDS);
        let in_loop: HashSet<u32> =
            sites.iter().filter(|site| site.count >= least_count).map(|site| site.site).collect();
        sites = count_sites(&Vec::from_iter(sample.iter().copied().filter(|op| in_loop.contains(&op.site))));
        members = Some(in_loop);
    }
    let heaviest = sites.iter().max_by_key(|site| (site.total_ps, Reverse(site.first_place)))?.site;
    if sites.iter().all(|site| site.count % rounds == 0) {
        let anchor = sites.iter().find(|site| site.count == rounds)?;
        return Some(Plan { anchor: anchor.site, lead: Some(anchor.first_place), members, heaviest });
    }
    // The capture began or ended within a round, and the pause between rounds has to tell where they start.
    let once_a_round = sites.iter().filter(|site| (rounds..=rounds + usize::from(rounds > 1)).contains(&site.count));
    let anchor = once_a_round.max_by_key(|site| (site.pauses_ps / site.count as u128, Reverse(site.first_place)))?;
    Some(Plan { anchor: anchor.site, lead: None, members, heaviest })
}

/// Kernels in a loop run more often than their module, and the odd one in a branch or in a first run less often.
fn count_runs(sample: &[CutOp], sites: &[SiteCount]) -> Option<usize> {
    const ONE_OFFS_AT_MOST: usize = 3;
    const RARE_AT_MOST: usize = 20;
    let mut counts: Vec<usize> = sites.iter().filter(|site| site.is_outside_loops).map(|site| site.count).collect();
    if counts.is_empty() {
        // Without the HLO, a single kernel may be all that is outside the module's loop.
        if let Some(rarest) =
            sites.first().filter(|site| site.count >= LEAST_LOOP_ROUNDS && divides_evenly(sample, site))
        {
            return Some(rarest.count);
        }
        counts = sites.iter().map(|site| site.count).collect();
    }
    let one_offs = counts.partition_point(|&count| count == 1);
    let usual = &counts[if one_offs * ONE_OFFS_AT_MOST <= counts.len() { one_offs } else { 0 }..];
    usual.get(usual.len() / RARE_AT_MOST).copied()
}

/// Whether the same number of ops comes between the events of a site, from one end of the sample to the other.
fn divides_evenly(sample: &[CutOp], site: &SiteCount) -> bool {
    let places: Vec<usize> = (0..sample.len()).filter(|&place| sample[place].site == site.site).collect();
    let mut lengths: Vec<usize> = places.windows(2).map(|pair| pair[1] - pair[0]).collect();
    lengths.sort_unstable();
    let usual = lengths[lengths.len() / 2];
    let alike = lengths.iter().filter(|&&length| length == usual).count();
    alike as f64 >= ALIKE_SHARE * lengths.len() as f64
        && (usual * (site.count + 1)) as f64 >= LEAST_LOOP_SHARE * sample.len() as f64
}

/// The count of the rarest op between whose runs the same happens each time, or else of what nearly all time repeats with.
fn count_rounds(sample: &[CutOp], sites: &[SiteCount]) -> Option<usize> {
    let time_ps = |sites: &[SiteCount]| sites.iter().map(|site| site.total_ps as f64).sum::<f64>();
    let repeated = &sites[sites.partition_point(|site| site.count < LEAST_LOOP_ROUNDS)..];
    if time_ps(repeated) < LEAST_LOOP_SHARE * time_ps(sites) {
        return None;
    }
    // What sets a job up can repeat too, and can take long, but it is over before most of the ops have run.
    let lasting: Vec<SiteCount> = repeated.iter().copied().filter(|site| site.last_place >= sample.len() / 2).collect();
    let repeated = if lasting.is_empty() { repeated } else { &lasting };
    let rarest = repeated
        .chunk_by(|a, b| a.count == b.count)
        .map(|same| &same[0])
        .take(COUNTS_TO_TRY)
        .find(|site| divides_evenly(sample, site));
    let mut missing_ps = UNEVEN_LOOP_SHARE * time_ps(repeated);
    let covering = repeated.iter().rev().find(|site| {
        missing_ps -= site.total_ps as f64;
        missing_ps <= 0.0
    });
    rarest.into_iter().chain(covering).map(|site| site.count).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is an op of 10 ps, and each blank a pause as long. Returns the rounds as text.
    fn rounds(repeating: Repeating, text: &str) -> Vec<&str> {
        let mut cutter = RunCutter::new(repeating);
        for (place, letter) in (0..).zip(text.chars()).filter(|(_, letter)| *letter != ' ') {
            cutter.push(CutOp {
                span: Timespan::new(10 * place, 10),
                site: letter.into(),
                is_outside_loops: letter.is_uppercase(),
            });
        }
        let cuts = cutter.finish().map_or(Vec::new(), |(cuts, _)| cuts);
        cuts.iter().map(|cut| &text[cut.span.begin_ps() as usize / 10..cut.span.end_ps() as usize / 10]).collect()
    }

    #[test]
    fn a_run_may_open_with_a_loop() {
        assert_eq!(rounds(Repeating::Module, "ababcababcababc"), ["ababc"; 3]);
    }

    #[test]
    fn the_pause_tells_where_runs_start_in_a_capture_that_begins_within_one() {
        assert_eq!(rounds(Repeating::Module, "cd abbcd abbcd abbcd"), ["cd", "abbcd", "abbcd", "abbcd"]);
        assert_eq!(rounds(Repeating::Module, "bc ababc ababc ababc"), ["bc", "ababc", "ababc", "ababc"]);
    }

    #[test]
    fn a_run_that_is_nearly_all_loop_is_one_if_the_module_says_so() {
        assert_eq!(rounds(Repeating::Module, "Aabcabcabc"), ["Aabcabcabc"]);
    }

    #[test]
    fn a_loop_leaves_out_what_is_not_part_of_it() {
        assert_eq!(rounds(Repeating::Loop, "xabacabacabacabacy"), ["abac"; 4]);
        assert_eq!(rounds(Repeating::Loop, &format!("xyxyxy{}", "abac".repeat(12))), ["abac"; 12]);
        assert!(rounds(Repeating::Loop, "abcdefghiii").is_empty());
    }
}
