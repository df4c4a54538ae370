import { KeyRound } from "lucide-react";
import { useState } from "react";
import { credentials } from "./api/http";
import { Form } from "./forms/Form";
import { Button, Empty, Problem } from "./ui/basics";

function Secret(props: { label: string; value: string; onChange: (value: string) => void }) {
  return (
    <label className="field">
      {props.label}
      <input
        type="password"
        autoComplete="off"
        pattern="[ -~]+"
        title="A header can hold only ASCII characters."
        value={props.value}
        onChange={(event) => props.onChange(event.target.value)}
      />
    </label>
  );
}

export function SignIn({ refusal, onChange }: { refusal: Error; onChange: () => void }) {
  const [key, setKey] = useState("");
  const [token, setToken] = useState("");
  function submit() {
    const bearer = token.trim().replace(/^bearer\s+/i, "");
    credentials.set({
      ...(key.trim() && { "x-api-key": key.trim() }),
      ...(bearer && { authorization: `Bearer ${bearer}` }),
    });
    onChange();
  }
  return (
    <main>
      <Empty icon={KeyRound} title="This server needs credentials">
        <p>Enter either or both. They are kept in this tab until you close it.</p>
        <Form className="stack sign-in" onSubmit={submit}>
          <Secret label="API key" value={key} onChange={setKey} />
          <Secret label="Bearer token" value={token} onChange={setToken} />
          {credentials.exist() && <Problem error={refusal} />}
          <Button type="submit" look="primary">
            Sign in
          </Button>
        </Form>
      </Empty>
    </main>
  );
}
