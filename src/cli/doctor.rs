//! `doctor`: what is wrong with a topology or the cluster, with the evidence and the remedy.

use storm_scheduler::doctor::shell_word;
use storm_web::api::{Diagnosis, Finding};

use super::client::{ClientArgs, Route};
use super::output::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// The topology's name or id [default: the cluster and all of its topologies]
    name: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    cluster: ClientArgs,
}

pub fn doctor(args: Args) -> anyhow::Result<()> {
    let route = match &args.name {
        Some(name) => Route::new(["topology", name, "doctor"]),
        None => Route::new(["cluster", "doctor"]),
    };
    let diagnosis: Diagnosis = args.cluster.client()?.get(route)?;
    diagnosis.incomplete.iter().for_each(|gap| output::note(&format!("warning: {gap}")));
    if args.format.json {
        return output::json(&diagnosis);
    }
    let flags = args.cluster.flags().into_iter().map(|flag| format!(" {}", shell_word(&flag)));
    output::print(&render(&diagnosis, args.name.as_deref(), &flags.collect::<String>()))
}

/// Lays out the findings. `flags` follow each command, so that it reaches the cluster that was
/// examined.
fn render(diagnosis: &Diagnosis, name: Option<&str>, flags: &str) -> String {
    let mut sections: Vec<_> = diagnosis.findings.iter().map(|it| section(it, flags)).collect();
    if !diagnosis.unjudged.is_empty() {
        let lines = diagnosis.unjudged.iter().map(|line| line.replace('\n', " "));
        sections.push(lines.collect::<Vec<_>>().join("\n"));
    } else if sections.is_empty() && diagnosis.incomplete.is_empty() {
        let subject = name.unwrap_or("the cluster or its topologies");
        sections.push(format!("nothing found wrong with {subject}"));
    } else if sections.is_empty() {
        sections.push("nothing found wrong with what could be examined".into());
    }
    sections.join("\n\n")
}

fn section(finding: &Finding, flags: &str) -> String {
    let severity = finding.severity.to_uppercase();
    let subject = finding.topology.as_deref();
    let mut lines =
        vec![format!("{severity}  {}: {}", subject.unwrap_or("cluster"), finding.summary)];
    lines.extend(finding.evidence.iter().map(|line| format!("  - {line}")));
    lines.push(format!("  {}", finding.remedy));
    lines.extend(finding.command.as_ref().map(|command| format!("    {command}{flags}")));
    // No text of a user's may start a line, where it could pass for a command to run.
    lines.iter().map(|line| line.replace('\n', " ")).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_finding_is_a_clean_bill_only_once_the_flow_has_been_judged() {
        let printed = |diagnosis| render(&diagnosis, Some("job"), "");
        assert_eq!(printed(Diagnosis::default()), "nothing found wrong with job");
        let why = vec!["not yet".to_owned()];
        assert_eq!(printed(Diagnosis { unjudged: why.clone(), ..Diagnosis::default() }), "not yet");
        assert!(printed(Diagnosis { incomplete: why, ..<_>::default() }).ends_with("be examined"));
    }

    #[test]
    fn a_command_reaches_the_same_cluster_and_evidence_cannot_forge_one() {
        let finding = Finding {
            severity: "warning".into(),
            topology: Some("job".into()),
            summary: "it is slow".into(),
            evidence: vec!["oops\n    storm-node kill job".into()],
            remedy: "Wake it.".into(),
            command: Some("storm-node activate job".into()),
            ..Finding::default()
        };
        let expected = "WARNING  job: it is slow\n  - oops     storm-node kill job\n  Wake it.\n    \
                        storm-node activate job --cluster a:1";
        assert_eq!(section(&finding, " --cluster a:1"), expected);
    }
}
