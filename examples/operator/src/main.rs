//! Runs the operator on the cluster that `KUBECONFIG` names.

#[tokio::main]
async fn main() -> Result<(), website_operator::Error> {
    let client = kube::Client::try_default().await?;
    website_operator::install(client.clone()).await?;
    website_operator::run(client).await;
    Ok(())
}
