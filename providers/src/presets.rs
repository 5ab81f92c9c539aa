//! The services that we know by name, and how each departs from its wire format.

use crate::Format;

#[derive(Debug)]
pub struct Preset {
    pub name: &'static str,
    /// The address is empty if every account has its own.
    pub base_url: &'static str,
    /// The environment variables for the key. The first one that is set is used.
    pub key_variables: &'static [&'static str],
    /// Whether it runs on the user's own hardware, and so is free, slow, and needs no key.
    pub local: bool,
    pub(crate) format: Format,
    pub(crate) quirks: Quirks,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Quirks {
    /// A header for the key, in place of the format's own.
    pub key_header: Option<&'static str>,
    pub thinking: ThinkingField,
    /// The service accepts `prompt_cache_key` and `max_completion_tokens`.
    pub openai_fields: bool,
    /// The service passes `cache_control` on to Anthropic's models.
    pub relays_cache_control: bool,
    /// The service rejects a turn with calls and no `reasoning_content`, whichever model wrote it.
    pub needs_reasoning: bool,
    /// The service rejects `stream_options`, and reports usage without being asked.
    pub no_stream_options: bool,
    /// The service rejects a user's turn that follows another, or that follows tool results.
    pub alternating_roles: bool,
    /// The service reports the cost of each answer.
    pub reports_cost: bool,
}

/// How a Chat Completions server is told a thinking level.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ThinkingField {
    ReasoningEffort,
    Reasoning,
    Thinking,
    EnableThinking,
    ChatTemplateKwargs,
}

const PLAIN: Quirks = Quirks {
    key_header: None,
    thinking: ThinkingField::ReasoningEffort,
    openai_fields: false,
    relays_cache_control: false,
    needs_reasoning: false,
    no_stream_options: false,
    alternating_roles: false,
    reports_cost: false,
};
const OPENAI: Quirks = Quirks { openai_fields: true, ..PLAIN };
const AZURE: Quirks = Quirks { key_header: Some("api-key"), ..OPENAI };
const OPENROUTER: Quirks =
    Quirks { thinking: ThinkingField::Reasoning, relays_cache_control: true, reports_cost: true, ..PLAIN };
const ZHIPU: Quirks = Quirks { thinking: ThinkingField::Thinking, ..PLAIN };
const DEEPSEEK: Quirks = Quirks { needs_reasoning: true, ..ZHIPU };
const QWEN: Quirks = Quirks { thinking: ThinkingField::EnableThinking, ..PLAIN };
const MISTRAL: Quirks = Quirks { no_stream_options: true, alternating_roles: true, ..PLAIN };
const TEMPLATED: Quirks = Quirks { thinking: ThinkingField::ChatTemplateKwargs, ..PLAIN };

type Variables = &'static [&'static str];

const fn hosted(name: &'static str, base_url: &'static str, key_variables: Variables, quirks: Quirks) -> Preset {
    Preset { name, base_url, key_variables, local: false, format: Format::ChatCompletions, quirks }
}

const fn local(name: &'static str, base_url: &'static str, key_variables: Variables, quirks: Quirks) -> Preset {
    Preset { local: true, ..hosted(name, base_url, key_variables, quirks) }
}

impl Preset {
    const fn with_format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// Letter case and punctuation do not count: `LM Studio` finds `lmstudio`, and `llamacpp` finds `llama.cpp`.
    pub fn named(name: &str) -> Option<&'static Self> {
        fn letters(name: &str) -> impl Iterator<Item = char> {
            name.chars().filter(|c| c.is_alphanumeric()).map(|c| c.to_ascii_lowercase())
        }
        PRESETS.iter().chain([&COMPATIBLE]).find(|preset| letters(preset.name).eq(letters(name)))
    }
}

pub(crate) static COMPATIBLE: Preset = hosted("openai-compatible", "", &[], PLAIN);

#[rustfmt::skip]
pub static PRESETS: &[Preset] = &[
    hosted("openai", "https://api.openai.com/v1", &["OPENAI_API_KEY"], OPENAI).with_format(Format::Responses),
    hosted("anthropic", "https://api.anthropic.com/v1", &["ANTHROPIC_API_KEY"], PLAIN).with_format(Format::Anthropic),
    hosted("gemini", "https://generativelanguage.googleapis.com/v1beta", &["GEMINI_API_KEY", "GOOGLE_API_KEY"], PLAIN)
        .with_format(Format::Gemini),
    hosted("openrouter", "https://openrouter.ai/api/v1", &["OPENROUTER_API_KEY"], OPENROUTER),
    hosted("deepseek", "https://api.deepseek.com", &["DEEPSEEK_API_KEY"], DEEPSEEK),
    hosted("moonshot", "https://api.moonshot.ai/v1", &["MOONSHOT_API_KEY"], DEEPSEEK),
    hosted("dashscope", "https://dashscope.aliyuncs.com/compatible-mode/v1", &["DASHSCOPE_API_KEY"], QWEN),
    hosted("zhipu", "https://api.z.ai/api/paas/v4", &["ZAI_API_KEY", "ZHIPUAI_API_KEY"], ZHIPU),
    hosted("siliconflow", "https://api.siliconflow.cn/v1", &["SILICONFLOW_API_KEY"], QWEN),
    hosted("minimax", "https://api.minimax.io/v1", &["MINIMAX_API_KEY"], PLAIN),
    hosted("groq", "https://api.groq.com/openai/v1", &["GROQ_API_KEY"], PLAIN),
    hosted("mistral", "https://api.mistral.ai/v1", &["MISTRAL_API_KEY"], MISTRAL),
    hosted("xai", "https://api.x.ai/v1", &["XAI_API_KEY"], Quirks { reports_cost: true, ..PLAIN }),
    hosted("together", "https://api.together.xyz/v1", &["TOGETHER_API_KEY"], PLAIN),
    hosted("azure", "", &["AZURE_OPENAI_API_KEY"], AZURE),
    local("ollama", "http://localhost:11434/v1", &[], PLAIN),
    local("lmstudio", "http://localhost:1234/v1", &[], PLAIN),
    local("vllm", "http://localhost:8000/v1", &["VLLM_API_KEY"], TEMPLATED),
    local("llama.cpp", "http://localhost:8080/v1", &["LLAMA_API_KEY"], TEMPLATED),
];
