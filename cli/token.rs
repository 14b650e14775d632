//! `token`: making, listing and revoking.

use strandlog_model::{Allow, NewToken, Role, Token, TokenInfo};

use crate::args::{Global, name_of};
use crate::exit::Done;
use crate::output::{Facts, Print, time};

/// What to do with tokens.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token, and print it this once
    Create {
        #[arg(value_parser = name_of("tenant"))]
        tenant: String,
        /// Let it only append, read, consume or delete these keys, like read:orders/**; repeatable
        /// [default: anything within the tenant]
        #[arg(long, value_name = "ACTION:PATTERN", group = "role")]
        allow: Vec<Allow>,
        /// Let it manage all tenants and tokens; its tenant is default
        #[arg(long, group = "role")]
        admin: bool,
        /// Let it see only figures, those of /metrics too; its tenant is default
        #[arg(long, group = "role")]
        monitor: bool,
    },
    /// List the tokens of one tenant or of all, without their secrets
    List {
        #[arg(value_parser = name_of("tenant"))]
        tenant: Option<String>,
    },
    /// Revoke a token, and end its connections
    Revoke {
        /// Its id, or the token itself
        id: String,
    },
}

/// Runs the command.
pub async fn run(command: Command, global: &Global) -> Done {
    let (client, json) = (global.connect().await?, global.json);
    match command {
        Command::Create { tenant, allow, admin, monitor } => {
            let role = match () {
                () if admin => Role::Admin,
                () if monitor => Role::Monitor,
                () if allow.is_empty() => Role::Tenant,
                () => Role::Scoped(allow),
            };
            let NewToken { id, token } = client.create_token(&tenant, role).await?;
            Facts::default().with("id", id.to_string()).with("token", token.reveal()).print(json)
        }
        Command::List { tenant } => {
            let mut tokens = client.tokens(tenant.as_deref()).await?;
            tokens.sort_by(|a, b| (&a.tenant, a.created).cmp(&(&b.tenant, b.created)));
            let tokens: Vec<_> = tokens.iter().map(facts).collect();
            Facts::print_list(&tokens, json, &["id", "tenant", "role", "created", "allow"])
        }
        Command::Revoke { id } => {
            // Not by clap, whose error would repeat a token.
            let id = Token::new(&id).id().map_or_else(|| id.parse(), Ok)?;
            client.revoke_token(id).await?;
            let done = Facts::default().with("id", id.to_string()).with("revoked", true);
            done.print_or(json, format_args!("revoked the token {id}"))
        }
    }
}

fn facts(token: &TokenInfo) -> Facts {
    let allow = match &token.role {
        Role::Scoped(allows) => Some(allows.iter().map(Allow::to_string).collect::<Vec<_>>()),
        _ => None,
    };
    Facts::default()
        .with("id", token.id.to_string())
        .with("tenant", &*token.tenant)
        .with("role", token.role.name())
        .with("created", time::text(token.created))
        .with("allow", allow)
}
