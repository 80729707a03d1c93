//! The REST API, after Apache Livy's `SessionServlet` and Microsoft's description of Fabric's.

use std::collections::HashMap;

use http::request::Parts;
use http::{Method, Response};
use serde_json::{Value, json};

use super::state::{Collection, Dialect, Fault, LivyState, MockJob};

const PAGE_SIZE: usize = 100;
/// Apache Livy rejects a create request that has any other field.
const CREATE_FIELDS: [&str; 19] = [
    "archives",
    "args",
    "className",
    "conf",
    "driverCores",
    "driverMemory",
    "executorCores",
    "executorMemory",
    "file",
    "files",
    "heartbeatTimeoutInSecond",
    "jars",
    "kind",
    "name",
    "numExecutors",
    "proxyUser",
    "pyFiles",
    "queue",
    "ttl",
];

fn build_response(status: u16, body: Value) -> Response<Value> {
    Response::builder().status(status).body(body).unwrap()
}

impl LivyState {
    /// `path` is the part after the base path.
    pub(super) fn handle_request(
        &mut self,
        head: &Parts,
        path: &str,
        body: &[u8],
    ) -> Response<Value> {
        if let Some(response) = self.reject_request(head) {
            return response;
        }
        let segments: Vec<&str> = path
            .split('/')
            .filter(|segment| !segment.is_empty())
            .collect();
        let collection = match (self.dialect, segments.first().copied()) {
            (Dialect::Apache, Some("version")) => {
                return build_response(200, json!({"version": "0.9.0"}));
            }
            (_, Some("sessions")) => Collection::Sessions,
            (_, Some("batches")) => Collection::Batches,
            (Dialect::Fabric, Some("highConcurrencySessions")) => {
                Collection::HighConcurrencySessions
            }
            _ => return self.build_error(404, "no such path"),
        };
        match (&head.method, &segments[1..]) {
            (&Method::POST, []) => self.handle_create(collection, body),
            (&Method::GET, []) if collection != Collection::HighConcurrencySessions => {
                self.list_jobs(collection, head.uri.query().unwrap_or(""))
            }
            (_, []) => self.build_error(405, "method not allowed"),
            (method, [key, rest @ ..]) => match self.find_job(collection, key) {
                Some(index) => self.handle_job_request(index, method, rest),
                None => self.build_error(404, &format!("Session '{key}' not found.")),
            },
        }
    }

    fn reject_request(&self, head: &Parts) -> Option<Response<Value>> {
        let is_accepted = |credential: &String| {
            (head.headers.get("authorization")).is_some_and(|value| value == credential)
        };
        let credentials = &self.accepted_credentials;
        let needs_csrf_header = self.has_csrf_protection && head.method != Method::GET;
        Some(match self.fault {
            Some(Fault::Status(status)) => self.build_error(status, "injected fault"),
            Some(Fault::Throttle(seconds)) => {
                let mut response = self.build_error(429, "too many requests");
                response.headers_mut().insert("retry-after", seconds.into());
                response
            }
            _ if !credentials.is_empty() && !credentials.iter().any(is_accepted) => {
                self.build_error(401, "authentication required")
            }
            _ if needs_csrf_header && !head.headers.contains_key("x-requested-by") => {
                self.build_error(400, "missing X-Requested-By")
            }
            _ => return None,
        })
    }

    fn handle_create(&mut self, collection: Collection, body: &[u8]) -> Response<Value> {
        let Ok(request @ Value::Object(_)) = serde_json::from_slice(body) else {
            return self.build_error(400, "invalid JSON");
        };
        let dialect = self.dialect;
        if dialect == Dialect::Apache {
            let mut fields = request
                .as_object()
                .into_iter()
                .flat_map(|object| object.keys());
            if let Some(field) = fields.find(|field| !CREATE_FIELDS.contains(&field.as_str())) {
                return self.build_error(400, &format!("unrecognized field {field:?}"));
            }
            if (request["name"].as_str())
                .is_some_and(|name| self.find_job(collection, name).is_some())
            {
                return self.build_error(400, "duplicate session name");
            }
        }
        let job = self.create_job(collection, request);
        let (location, mut view) = (
            format!("/{}/{}", collection.as_str(), job.id),
            describe_job(job, dialect),
        );
        if dialect == Dialect::Fabric {
            // The shared application is not known yet.
            if collection == Collection::HighConcurrencySessions {
                view = json!({"id": view["id"], "state": "NotStarted"});
            }
            return build_response(202, view);
        }
        view["state"] = "starting".into();
        view["appId"] = Value::Null;
        let mut response = build_response(201, view);
        response
            .headers_mut()
            .insert("location", location.parse().unwrap());
        response
    }

    fn list_jobs(&self, collection: Collection, query: &str) -> Response<Value> {
        let query = query.replace("%24", "$");
        let parameters: HashMap<_, _> = query
            .split('&')
            .filter_map(|pair| pair.split_once('='))
            .collect();
        let get_number = |name, default| {
            parameters
                .get(name)
                .map_or(default, |text| text.parse().unwrap())
        };
        let jobs = self.jobs.iter().filter(|job| job.collection == collection);
        let total = jobs.clone().count();
        let body = match self.dialect {
            Dialect::Apache => {
                let from = get_number("from", 0);
                let page = jobs.skip(from).take(get_number("size", PAGE_SIZE));
                let page: Vec<_> = page.map(|job| describe_job(job, self.dialect)).collect();
                json!({"from": from, "total": total, "sessions": page})
            }
            Dialect::Fabric => {
                let page = jobs
                    .skip(get_number("$skip", 0))
                    .take(get_number("$top", PAGE_SIZE).min(PAGE_SIZE));
                let summarize = |job: &MockJob| json!({"id": job.id, "name": job.request["name"], "livyState": job.state});
                let page: Vec<_> = page.map(summarize).collect();
                json!({"pageSize": page.len(), "items": page, "totalCountOfMatchedItems": total})
            }
        };
        build_response(200, body)
    }

    fn handle_job_request(
        &mut self,
        index: usize,
        method: &Method,
        rest: &[&str],
    ) -> Response<Value> {
        let (dialect, job) = (self.dialect, &mut self.jobs[index]);
        job.heartbeat_count += 1;
        let statement = |id: usize| {
            let output =
                json!({"status": "ok", "execution_count": id, "data": {"text/plain": "2"}});
            json!({"id": id, "code": "", "state": "available", "progress": 1.0, "output": output})
        };
        let (status, body) = match (method.as_str(), rest, dialect) {
            ("GET", [], _) => (200, describe_job(job, dialect)),
            ("GET", ["state"], Dialect::Apache) => (
                200,
                json!({"id": describe_job(job, dialect)["id"], "state": job.state}),
            ),
            ("GET", ["log"], Dialect::Apache) => (
                200,
                json!({"id": describe_job(job, dialect)["id"], "from": 0, "total": 0, "log": []}),
            ),
            ("POST", ["statements"], _) => {
                job.statement_count += 1;
                (201, statement(job.statement_count - 1))
            }
            ("GET", ["statements", id], _) => (200, statement(id.parse().unwrap())),
            ("POST", ["stop"], Dialect::Apache) => {
                job.state = Some("dead");
                (204, Value::Null)
            }
            ("DELETE", [], Dialect::Apache) => {
                self.jobs.remove(index);
                (200, json!({"msg": "deleted"}))
            }
            ("DELETE", [], Dialect::Fabric) => {
                job.fabric_state = Some("cancelling");
                (200, Value::Null)
            }
            _ => return self.build_error(404, "no such path"),
        };
        build_response(status, body)
    }

    /// Apache Livy accepts a name in place of an id.
    fn find_job(&self, collection: Collection, key: &str) -> Option<usize> {
        let is_name =
            self.dialect == Dialect::Apache && !key.bytes().all(|byte| byte.is_ascii_digit());
        self.jobs.iter().position(|job| {
            job.collection == collection
                && if is_name {
                    job.request["name"] == key
                } else {
                    job.id == key
                }
        })
    }

    fn build_error(&self, status: u16, message: &str) -> Response<Value> {
        let body = match self.dialect {
            Dialect::Apache => json!({"msg": message}),
            Dialect::Fabric => {
                json!({"errorCode": "Error", "message": message, "requestId": "0", "isRetriable": false})
            }
        };
        build_response(status, body)
    }
}

fn describe_job(job: &MockJob, dialect: Dialect) -> Value {
    let mut view = json!({
        "id": job.id,
        "name": job.request["name"],
        "appId": job.application_id,
        "appInfo": {"driverLogUrl": null, "sparkUiUrl": null},
        "log": [],
    });
    if let Some(state) = job.state {
        view["state"] = state.into();
    }
    let fabric_state = json!({"state": job.fabric_state.unwrap_or("unknown")});
    match (dialect, job.collection) {
        (Dialect::Apache, collection) => {
            view["id"] = job.id.parse::<u64>().unwrap().into();
            view["owner"] = Value::Null;
            view["proxyUser"] = job.request["proxyUser"].clone();
            if collection == Collection::Sessions {
                view["kind"] = job.request["kind"].as_str().unwrap_or("shared").into();
            }
        }
        (Dialect::Fabric, Collection::Batches) => view["fabricBatchStateInfo"] = fabric_state,
        (Dialect::Fabric, Collection::Sessions) => view["fabricSessionStateInfo"] = fabric_state,
        (Dialect::Fabric, Collection::HighConcurrencySessions) => {
            view["fabricSessionStateInfo"] = fabric_state;
            view["sessionId"] = job.application_id.as_str().into();
        }
    }
    view
}
