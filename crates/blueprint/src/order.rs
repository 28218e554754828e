//! The order that follows from references.

use std::collections::BTreeSet;

/// Each step takes the first item that needs nothing more. The error is a cycle, which ends where it starts.
pub(crate) fn sort(needs: &[BTreeSet<usize>]) -> Result<Vec<usize>, Vec<usize>> {
    let mut missing: Vec<_> = needs.iter().map(BTreeSet::len).collect();
    let (mut left, mut order) = ((0..needs.len()).collect::<BTreeSet<_>>(), Vec::new());
    while let Some(next) = left.iter().copied().find(|item| missing[*item] == 0) {
        left.remove(&next);
        order.push(next);
        left.iter().filter(|item| needs[**item].contains(&next)).for_each(|item| missing[*item] -= 1);
    }
    // Whatever is left needs something that is left, so a walk through it comes round.
    let (mut walk, mut next) = (Vec::new(), left.first());
    while let Some(&item) = next {
        if let Some(start) = walk.iter().position(|seen| *seen == item) {
            return Err([&walk[start..], &[item]].concat());
        }
        walk.push(item);
        next = needs[item].intersection(&left).next();
    }
    Ok(order)
}

#[test]
fn any_graph_has_an_order_or_a_cycle() {
    let (mut random, mut orders) = (fastrand::Rng::with_seed(2), 0);
    for _ in 0..2000 {
        let needs: Vec<BTreeSet<_>> = (0..6).map(|_| (0..6).filter(|_| random.u8(..10) == 0).collect()).collect();
        match sort(&needs) {
            Ok(order) => {
                orders += 1;
                assert_eq!(order.len(), needs.len());
                let is_met = |place: usize| needs[order[place]].iter().all(|need| order[..place].contains(need));
                assert!((0..order.len()).all(is_met), "{needs:?}");
            }
            Err(cycle) => {
                assert!(cycle.len() > 1 && cycle.first() == cycle.last());
                assert!(cycle.windows(2).all(|pair| needs[pair[0]].contains(&pair[1])), "{needs:?}");
            }
        }
    }
    assert!((200..1800).contains(&orders), "{orders}");
}
