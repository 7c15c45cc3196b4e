//! The slices that a profile implies but does not store: ops and name scopes.

use crate::convert::scopes::scope_names;
use crate::timeline::{OpKind, Site};
use crate::xplane::Timespan;

/// Joins the paths of consecutive ops into nested slices, each before those within it. Ops that are further apart than
/// the longer of them lasts are not joined. Each op has the place of its path.
pub(super) fn nest<'s>(ops: &[(Timespan, u32)], paths: &[Vec<&'s str>]) -> Vec<(Timespan, &'s str)> {
    let mut slices = Vec::<(Timespan, &str)>::new();
    let mut open = Vec::<usize>::new();
    let mut last = Timespan::new(i64::MIN, 0);
    for &(span, site) in ops {
        let span = Timespan::between(span.begin_ps().max(last.end_ps()), span.end_ps());
        let is_near = span.begin_ps().abs_diff(last.end_ps()) <= span.duration_ps().max(last.duration_ps());
        let path = &paths[site as usize];
        let shared = open.iter().zip(path).take_while(|(slice, name)| is_near && slices[**slice].1 == **name).count();
        open.truncate(shared);
        for &slice in &open {
            slices[slice].0 = slices[slice].0.hull(span);
        }
        for name in &path[shared..] {
            open.push(slices.len());
            slices.push((span, name));
        }
        last = span;
    }
    slices
}

pub(super) fn op_path(site: &Site) -> Vec<&str> {
    let is_only_a_kernel = site.op.kind == OpKind::Kernel;
    if is_only_a_kernel { Vec::new() } else { vec![&site.op.name] }
}

pub(super) fn scope_path(site: &Site) -> Vec<&str> {
    if site.op.framework_op.is_some() { scope_names(&site.op) } else { Vec::new() }
}
