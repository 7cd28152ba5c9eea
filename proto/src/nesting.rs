//! The fields that are moved between messages while they stay encoded.

use prost::DecodeError;

use crate::Encoded;
use crate::v1::{
    ClusterNode, GetTopologyResponse, ListNodesResponse, Node, NodeEvents, WatchClusterResponse,
};

impl Encoded<GetTopologyResponse> {
    /// Its field `node`.
    pub fn node(&self) -> Result<Encoded<Node>, DecodeError> {
        self.embedded(2)
    }
}

impl Encoded<ClusterNode> {
    /// Sets its field `node`.
    pub fn set_node(&mut self, node: &Encoded<Node>) {
        self.embed(6, node);
    }
}

impl Encoded<ListNodesResponse> {
    /// Adds to its field `nodes`.
    pub fn add_node(&mut self, node: &Encoded<ClusterNode>) {
        self.embed(1, node);
    }
}

impl Encoded<WatchClusterResponse> {
    /// Adds to its field `nodes`.
    pub fn add_node(&mut self, node: &Encoded<ClusterNode>) {
        self.embed(1, node);
    }

    /// Adds to its field `events`.
    pub fn add_events(&mut self, events: &Encoded<NodeEvents>) {
        self.embed(4, events);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::Freshness;

    fn node() -> Node {
        Node {
            switch_pci_addresses: vec!["0000:05:00.0".into()],
            ..Node::default()
        }
    }

    #[test]
    fn a_node_is_taken_out_of_its_reply() {
        let reply = Encoded::new(&GetTopologyResponse {
            freshness: Some(Freshness::default()),
            node: Some(node()),
        });
        assert_eq!(reply.node().unwrap().to_message().unwrap(), node());
    }

    #[test]
    fn parts_arrive_in_the_fields_that_they_were_meant_for() {
        let mut member = Encoded::<ClusterNode>::default();
        member.set_node(&Encoded::new(&node()));
        let expected = ClusterNode {
            node: Some(node()),
            ..ClusterNode::default()
        };

        let mut page = Encoded::<ListNodesResponse>::default();
        page.add_node(&member);
        page.add_node(&member);
        assert_eq!(page.to_message().unwrap().nodes, vec![expected.clone(); 2]);

        let events = NodeEvents {
            node: "n1".into(),
            batch: None,
        };
        let mut reply = Encoded::<WatchClusterResponse>::default();
        reply.add_node(&member);
        reply.add_events(&Encoded::new(&events));
        let reply = reply.to_message().unwrap();
        assert_eq!(reply.nodes, [expected]);
        assert_eq!(reply.events, [events]);
    }
}
