//! Every loop and function of the application, by a name of its own.

use anyhow::{Result, bail};
use cere_dumps_format::RegionId;
use cere_dumps_format::region::{Kind, Site, Unit};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

const MAX_SUGGESTIONS: usize = 5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Region {
    pub name: String,
    /// The source file that was compiled, which for a loop in a header is not the loop's own.
    pub unit: String,
    pub site: Site,
}

impl Region {
    /// `FILE:LINE`, from `folder` if the file is under it.
    pub fn location(&self, folder: &Path) -> String {
        let file = Path::new(&self.site.place.file);
        format!("{}:{}", file.strip_prefix(folder).unwrap_or(file).display(), self.site.place.line)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Catalogue(BTreeMap<RegionId, Region>);

impl std::ops::Index<RegionId> for Catalogue {
    type Output = Region;
    fn index(&self, id: RegionId) -> &Region {
        &self.0[&id]
    }
}

impl Catalogue {
    /// A region that several units compile is named after the first of them in alphabetical order. Regions that would
    /// share a name get `.1`, `.2` and so on, loops first and then by place: so no name depends on the order of the build.
    pub fn of(mut units: Vec<Unit>) -> Self {
        units.sort_by(|a, b| (&a.typed_path, &a.absolute_path).cmp(&(&b.typed_path, &b.absolute_path)));
        let mut regions = BTreeMap::<RegionId, Region>::new();
        for Unit { typed_path, absolute_path, sites } in units {
            for site in sites {
                let refusal = site.refusal.clone();
                let first =
                    || Region { name: site.base_name(&typed_path), unit: absolute_path.clone(), site: site.clone() };
                let known = &mut regions.entry(site.place.id()).or_insert_with(first).site.refusal;
                *known = known.take().or(refusal);
            }
        }
        let mut by_place: Vec<_> = regions.values_mut().collect();
        by_place.sort_by(|a, b| a.site.place.cmp(&b.site.place));
        let mut earlier = HashMap::new();
        for region in by_place {
            if let number @ 1.. = *earlier.entry(region.name.clone()).and_modify(|count| *count += 1).or_insert(0) {
                region.name += &format!(".{number}");
            }
        }
        Self(regions)
    }

    pub fn get(&self, id: RegionId) -> Option<&Region> {
        self.0.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (RegionId, &Region)> {
        self.0.iter().map(|(&id, region)| (id, region))
    }

    pub fn is_outermost_loop(&self, id: RegionId) -> bool {
        self[id]
            .site
            .parent
            .and_then(|parent| self.get(parent))
            .is_some_and(|parent| parent.site.place.kind == Kind::Function)
    }

    /// Takes a full name, `FILE:LINE`, or a part of a name. Where that fits several, one that is `preferred` wins.
    pub fn find(&self, text: &str, preferred: &BTreeSet<RegionId>) -> Result<RegionId> {
        let text = text.trim();
        let matching = |test: &dyn Fn(&Region) -> bool| -> Vec<_> {
            self.iter().filter(|(_, region)| test(region)).map(|(id, _)| id).collect()
        };
        let mut found = matching(&|region| region.name == text);
        if let Some((file, Ok(line))) = text.rsplit_once(':').map(|(file, line)| (Path::new(file), line.parse::<u32>()))
        {
            let resolved = file.canonicalize().ok();
            let is_here = |Region { site, .. }: &Region| {
                let own = Path::new(&site.place.file);
                (site.place.line == line || site.name_line == line)
                    && (own.ends_with(file) || Some(own) == resolved.as_deref())
            };
            found = matching(&is_here);
            narrow(&mut found, |&id| self[id].site.place.line == line);
            narrow(&mut found, |&id| preferred.contains(&id) || self[id].site.place.kind != Kind::Function);
            narrow(&mut found, |&id| self[id].site.place.kind == Kind::OpenMp);
        } else if found.is_empty() && !text.is_empty() {
            found = matching(&|region| region.name.contains(text));
        }
        narrow(&mut found, |id| preferred.contains(id));
        match found[..] {
            [id] => Ok(id),
            [] => bail!(
                "no region is called `{text}`; `cere regions` lists them. The nearest are:{}",
                self.list(self.nearest(text))
            ),
            _ => bail!("`{text}` fits {} regions; give one's full name:{}", found.len(), self.list(found)),
        }
    }

    fn nearest(&self, text: &str) -> Vec<RegionId> {
        let likeness = |region: &Region| {
            let place = &region.site.place;
            let at = format!("{}:{}", place.file.rsplit('/').next().unwrap_or_default(), place.line);
            [&region.name, &place.function, &at]
                .map(|known| strsim::normalized_levenshtein(known, text))
                .into_iter()
                .fold(0.0, f64::max)
        };
        let mut ranked: Vec<_> = self.iter().map(|(id, region)| (likeness(region), id)).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        ranked.into_iter().map(|(_, id)| id).collect()
    }

    fn list(&self, ids: Vec<RegionId>) -> String {
        let line = |id: RegionId| format!("\n    {}  ({})", self[id].name, self[id].location(Path::new("")));
        ids.into_iter().take(MAX_SUGGESTIONS).map(line).collect()
    }
}

impl cere_cluster::teams::Sites for Catalogue {
    fn is_parallel(&self, region: RegionId) -> bool {
        self[region].site.place.kind == Kind::OpenMp
    }

    fn parent(&self, region: RegionId) -> Option<RegionId> {
        self[region].site.parent
    }
}

/// Keeps those that pass `test`, if any does.
fn narrow(found: &mut Vec<RegionId>, test: impl Fn(&RegionId) -> bool) {
    if found.iter().any(&test) {
        found.retain(test);
    }
}
