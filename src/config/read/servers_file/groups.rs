//! Entries that have `mcpServers` of their own, and so give several servers one URL.

use super::entry::SWITCHED_OFF;
use super::server::is_off;
use super::server_lists::ServerLists;
use crate::config::model::Unserved;
use crate::config::read::dialect::{Entries, at};
use serde_json::{Map, Value};
use std::collections::BTreeSet;

const MEMBERS: &str = "mcpServers";
/// They say where and how the group is served, and nothing about its servers.
const OWN_KEYS: [&str; 14] = [
    MEMBERS,
    "path",
    "ssePath",
    "messagePath",
    "streamableHttpPath",
    "healthEndpoint",
    "healthCheck",
    "outputTransport",
    "baseUrl",
    "cors",
    "headers",
    "description",
    "disabled",
    "enabled",
];

pub struct Group {
    pub name: String,
    pub members: BTreeSet<String>,
}

/// A server that a group defines, as an entry like any other.
pub struct GroupMember {
    pub name: String,
    pub entry: Value,
    /// The group's keys. Its lists of tools hold whatever the member's own say.
    pub common: Value,
}

#[derive(Default)]
pub struct Groups {
    pub served: Vec<Group>,
    pub members: Vec<GroupMember>,
    pub unserved: Vec<Unserved>,
    pub left_out: Vec<Unserved>,
}

pub fn is_group(entry: &Value) -> bool {
    at(entry, MEMBERS).is_some() && ["command", "url", "stdio"].iter().all(|key| at(entry, key).is_none())
}

/// As in supergateway, a member's tools keep their names, and it is sent no headers but its own.
fn member(name: String, own: &Value, common: &Map<String, Value>) -> GroupMember {
    let mut entry = own.clone();
    if let Some(keys) = entry.as_object_mut() {
        let prefixes = [common.get("toolPrefix"), own.get("toolPrefix")];
        let prefix: Option<String> = prefixes.into_iter().flatten().map(Value::as_str).collect();
        keys.extend(prefix.map(|prefix| ("toolPrefix".into(), prefix.into())));
        keys.entry("headers").or_insert(Map::new().into());
        keys.entry("oauth2Bearer").or_insert("".into());
        for (key, value) in common {
            keys.entry(key).or_insert_with(|| value.clone());
        }
    }
    GroupMember { name, entry, common: common.clone().into() }
}

impl Groups {
    pub fn read(entries: &Entries, lists: &ServerLists) -> Self {
        let mut groups = Self::default();
        let mut taken: BTreeSet<String> = entries.iter().map(|(name, _)| name.to_string()).collect();
        let plain: BTreeSet<&str> = entries.iter().filter(|it| !is_group(it.1)).map(|it| it.0).collect();
        for &(name, entry) in entries.iter().filter(|(_, entry)| is_group(entry)) {
            let off = |reason: String| Unserved { name: name.into(), reason };
            match is_off(lists, name, entry) {
                Ok(true) => groups.left_out.push(off(SWITCHED_OFF.into())),
                Ok(false) => match groups.add_members(name, entry, &plain, &mut taken) {
                    Ok(members) => groups.served.push(Group { name: name.into(), members }),
                    Err(reason) => groups.unserved.push(off(reason)),
                },
                Err(reason) => groups.unserved.push(off(reason)),
            }
        }
        groups
    }

    /// Returns their names. `plain` has the entries that are no groups, and `taken` every name so far.
    fn add_members(
        &mut self,
        group: &str,
        entry: &Value,
        plain: &BTreeSet<&str>,
        taken: &mut BTreeSet<String>,
    ) -> Result<BTreeSet<String>, String> {
        let keys = entry.as_object().into_iter().flatten().filter(|(key, _)| !OWN_KEYS.contains(&key.as_str()));
        let common: Map<String, Value> = keys.map(|(key, value)| (key.clone(), value.clone())).collect();
        match &entry[MEMBERS] {
            Value::Object(defined) => {
                // Each member holds a copy of the group's keys.
                if defined.len() * Value::from(common.clone()).to_string().len() > crate::limits::MIB {
                    return Err("its keys, once for each of its servers, are more than 1 MiB".into());
                }
                let members = defined.iter().map(|(name, own)| member(format!("{group}.{name}"), own, &common));
                let members: Vec<GroupMember> = members.collect();
                if let Some(member) = members.iter().find(|member| !taken.insert(member.name.clone())) {
                    return Err(format!("another entry is named \"{}\" too", member.name));
                }
                let names = members.iter().map(|member| member.name.clone()).collect();
                self.members.extend(members);
                Ok(names)
            }
            Value::Array(names) => {
                if let Some(key) = common.keys().next() {
                    return Err(format!("\"{key}\" cannot apply to a list of other entries; put it in those"));
                }
                let known = |name: &Value| match name.as_str().filter(|name| plain.contains(name)) {
                    Some(name) => Ok(name.to_owned()),
                    None => Err("each item of its \"mcpServers\" must be the name of a server in the file".to_owned()),
                };
                names.iter().map(known).collect()
            }
            _ => Err("\"mcpServers\" must be an object of servers, or an array of their names".into()),
        }
    }
}
