//! Sums the waits for memory by type, field, variable, function and source line.

use foldhash::HashMap;

use super::Context;
use super::clusters::Cluster;
use super::diagnosis::Diagnosis;
use super::naming::DataName;
use crate::analysis::SourceSite;
use crate::report::locality::{Profile, ProfileRow};
use crate::sorting::OrderBy;

#[derive(Default)]
pub struct Tally {
    /// In the order of the lists in [`Profile`]. A row is known by its name and the path of its file.
    lists: [HashMap<(String, Option<String>), ProfileRow>; 5],
    pub beyond_l2_percent: f64,
}

impl Tally {
    /// Adds one program, whose part of the run is `share`.
    pub fn add(&mut self, context: Context, diagnosed: &[(Cluster, Diagnosis)], share: f64) {
        let symbolizer = context.symbolizer;
        for (cluster, diagnosis) in diagnosed {
            for &site in cluster.sites.iter().filter(|site| site.weight > 0) {
                let mut data = DataName::of(symbolizer, site);
                // An instruction whose type is unknown touches the same object as the others of its cluster.
                if let Some((_, typed)) = cluster.element.as_ref().filter(|_| data.field.is_none()) {
                    data = DataName { field: None, ..DataName::of(symbolizer, typed) };
                }
                let place = SourceSite::of(symbolizer, site.code, site.calls());
                let unnamed = || Some(format!("unnamed code in {}", symbolizer.owner(site.code)?));
                let field = data.field.filter(|field| field.member.is_some());
                let keys = [
                    (data.type_name, None),
                    (field.map(|field| field.path.without_indices().to_string()), None),
                    (Some(data.object), None),
                    (Some(place.function.or_else(unnamed).unwrap_or_else(|| "unnamed code".to_owned())), None),
                    (place.source, place.source_path),
                ];
                let percent = context.percent(site.weight) * share;
                self.beyond_l2_percent += percent * diagnosis.beyond_l2;
                for (list, (name, source_path)) in self.lists.iter_mut().zip(keys) {
                    let Some(name) = name else { continue };
                    let row = list.entry((name.clone(), source_path.clone())).or_insert_with(|| ProfileRow {
                        name,
                        library_source: place.library_source.clone().filter(|_| source_path.is_some()),
                        source_path,
                        ..ProfileRow::default()
                    });
                    // The heaviest cluster comes first, and one with a small part of the time should not speak for the row.
                    let is_larger = diagnosis.working_set.map(|set| set.bytes) > row.working_set_bytes;
                    if is_larger && context.percent(cluster.weight) * share * 4.0 >= row.percent {
                        (row.working_set, row.working_set_bytes) =
                            (diagnosis.working_set, diagnosis.working_set.map(|set| set.bytes));
                    }
                    row.percent += percent;
                    row.beyond_l2_percent += percent * diagnosis.beyond_l2;
                    row.samples += site.waits();
                }
            }
        }
    }

    pub fn into_profile(self, limit: usize) -> Profile {
        let [types, fields, variables, functions, lines] = self.lists.map(|list| {
            let mut rows: Vec<ProfileRow> = list.into_values().collect();
            rows.order_by(|one, other| {
                let name = |row: &ProfileRow| (row.name.clone(), row.source_path.clone());
                other.percent.total_cmp(&one.percent).then_with(|| name(one).cmp(&name(other)))
            });
            rows.truncate(limit);
            rows
        });
        Profile { types, fields, variables, functions, lines }
    }
}
