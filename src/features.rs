//! Every feature that the step core calls. A new one is a line here.

use durable::Features;

use crate::{
    access, api, approvals, assistant, context, conversations, devices, groups, housekeeping, learning, memory, queue,
    rap, secrets, stored_pictures, tasks, web_chat,
};

pub const FEATURES: Features = &[
    &conversations::Notices,
    &conversations::ConversationsFeature,
    &stored_pictures::PicturesFeature,
    &context::ContextFeature,
    &approvals::ApprovalsFeature,
    &secrets::SecretsFeature,
    &rap::RapFeature,
    &web_chat::WebChatFeature,
    &api::ApiFeature,
    &devices::DevicesFeature,
    &tasks::TasksFeature,
    &memory::MemoryFeature,
    &access::AccessFeature,
    &learning::LearningFeature,
    &queue::QueueFeature,
    &assistant::ModelCommandsFeature,
    &groups::GroupsFeature,
    &housekeeping::HousekeepingFeature,
];
