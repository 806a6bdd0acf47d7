---
plan_question: preflight
